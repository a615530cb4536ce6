/** JSON.parse would round an int past 2^53; this keeps its digits for JSON.stringify. */
const exact = (key, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;

/** The server's reply with its `status`. A server that is out of reach is a failure like any other. */
export async function request(path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
    return { ...JSON.parse(await response.text(), exact), status: response.status };
  } catch {
    const error = { code: "NO_ANSWER", message: "The server did not answer. Is lumavm serve still running?" };
    return { ok: false, error, status: 0 };
  }
}
