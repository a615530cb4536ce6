import { byId, counted, element, prose, span } from "./dom.js";
import { highlighted } from "./highlight.js";

const duration = (ms) => (ms < 1000 ? `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

const section = (id, title, action, ...body) => element("section", { id }, element("h3", {}, title, action), ...body);

function result(value) {
  const text = JSON.stringify(value, null, 2);
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  const copy = navigator.clipboard && element("button", { className: "quiet", onclick }, "Copy");
  return section("result", "Result", copy, element("pre", {}, highlighted(text, "json")));
}

function failure({ error, diagnostics }) {
  const { help, message = error.message } = diagnostics?.find((diagnostic) => !diagnostic.warning) ?? {};
  const parts = [element("code", { className: "bad" }, error.code), element("p", {}, ...prose(message))];
  if (help) parts.push(element("p", { className: "muted" }, ...prose(help)));
  return section("error", "Error", null, element("div", { className: "failure" }, ...parts));
}

function trace(calls) {
  const slowest = Math.max(...calls.map((call) => call.ms), 0.1);
  const rows = calls.map(({ ref, ok, ms, metered, provider }) => {
    const bar = element("div", { className: "time" });
    bar.style.width = `${(100 * ms) / slowest}%`;
    return element(
      "div",
      { className: "call" },
      element("span", { className: ok ? "good" : "bad", role: "img", ariaLabel: ok ? "succeeded" : "failed" }, ok ? "✓" : "✗"),
      element("span", {}, element("code", {}, ref), provider && span("muted", ` via ${provider}`)),
      metered ? span("pill warning", "metered") : span(""),
      bar,
      span("muted", duration(ms)),
    );
  });
  return section("trace", `Trace · ${counted(calls.length, "call")}`, null, ...rows);
}

/** Shows a run's result or error, its output and its trace. */
export function showReport(reply, ms) {
  const sections = [reply.ok ? result(reply.result) : failure(reply)];
  if (reply.output?.length) sections.push(section("output", "Output", null, element("pre", {}, reply.output.join("\n"))));
  if (reply.trace?.length) sections.push(trace(reply.trace));
  byId("report").replaceChildren(...sections);
  const verdict = reply.ok ? span("pill good", "Succeeded") : span("pill bad", "Failed");
  byId("status").replaceChildren(span("muted", `${duration(ms)} `), verdict);
}
