// One item's attempts, side by side.

const parts = [...document.querySelectorAll("script.part")];
const parsed = new Map();
const MOST_PARSED = 8, MOST_PROBLEMS = 100;

function attemptsOf(item) {
  const part = Math.floor(item.number / trace.part);
  if (!parsed.has(part)) {
    if (parsed.size >= MOST_PARSED) parsed.clear();
    parsed.set(part, JSON.parse(parts[part].textContent));
  }
  return parsed.get(part)[item.number % trace.part];
}

const titled = ([title, text]) => element("div", "", element("h4", "", title), element("pre", "", text));

function attemptCard(attempt, title) {
  const { broken = [], messages = [], texts = [] } = attempt;
  const problem = ([path, rule, message]) => (
    element("p", "problem", element("code", "", `${path} ${rule}`.trim()), message)
  );
  return element(
    "article",
    `attempt ${attempt.state}`,
    element("div", "line", element("h3", "", title), pill(attempt.state)),
    element("p", "muted", attempt.by, element("br"), attempt.facts),
    ...texts.map(titled),
    attempt.error && element("p", "problem", attempt.error),
    ...broken.slice(0, MOST_PROBLEMS).map(problem),
    broken.length > MOST_PROBLEMS && element("p", "muted", `and ${number(broken.length - MOST_PROBLEMS)} more`),
    messages.length && element(
      "details",
      "",
      element("summary", "", `Sent: ${counted(messages.length, "message")}`),
      ...messages.map(titled),
    ),
    attempt.request && element("p", "muted", `Request id: ${attempt.request}`),
  );
}

function showDetail(item) {
  if (!item) return $("#detail").replaceChildren();
  const attempts = attemptsOf(item), asked = item.site.includes("  ask ");
  const prompt = attempts[0].messages?.findLast(([role]) => role === "user");
  const hint = "Run with --trace-content to see prompts, replies, arguments and results here.";
  const cards = attempts.map((attempt, n) => attemptCard(attempt, asked ? `Attempt ${n + 1}` : "Call"));
  $("#detail").replaceChildren(...[
    element("div", "line", element("h3", "", `#${number(item.number + 1)}`), element("span", "", ...label(item.site))),
    prompt && titled(["Prompt", prompt[1]]),
    element("div", "attempts", ...cards),
    !prompt && !attempts[0].texts && element("p", "muted", hint),
  ].filter(Boolean));
}
