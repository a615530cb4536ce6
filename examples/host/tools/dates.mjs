/** Move an ISO date by working days, Monday to Friday. */
export function AddWorkdays({ date, days }) {
  const day = parse(date);
  if (!Number.isInteger(days) || Math.abs(days) > 100_000) throw new Error("days must be a whole number up to 100000");
  for (let left = Math.abs(days); left > 0; ) {
    day.setUTCDate(day.getUTCDate() + Math.sign(days));
    if (day.getUTCDay() % 6) left--;
  }
  return day.toISOString().slice(0, 10);
}

/** Spell out an ISO date in a language. */
export function Spell({ date, locale = "en-GB" }) {
  return parse(date).toLocaleDateString(locale, { dateStyle: "full", timeZone: "UTC" });
}

function parse(date) {
  const day = new Date(`${date}T00:00:00Z`);
  if (day.toJSON()?.slice(0, 10) !== date) throw new Error(`${date} is not a date such as 2027-01-31`);
  return day;
}
