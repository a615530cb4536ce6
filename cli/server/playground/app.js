import { request } from "./api.js";
import { byId, counted, debounced, element, prose, span } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { showReport } from "./report.js";
import { ToolList, callOf } from "./tools.js";

const checkSoon = debounced(300, check);
const source = new Editor(byId("source"), "lma", () => {
  saveDraft();
  checkSoon();
});
const inputs = new Editor(byId("inputs"), "json", () => {
  saveDraft();
  readInputs();
});
const tools = new ToolList({
  onInsert: (verb) => source.insertLines(callOf(verb, source.mode)),
  onReply: showAccount,
});
let examples = EXAMPLES;

function saveDraft() {
  sessionStorage.setItem(source.mode, JSON.stringify({ source: source.value, inputs: inputs.value }));
}

const draftOf = (example) => ({ source: example.source, inputs: JSON.stringify(example.inputs, null, 2) });

function setMode(mode) {
  const draft = JSON.parse(sessionStorage.getItem(mode)) ?? draftOf(examples.find((example) => example.mode === mode));
  sessionStorage.setItem("mode", (source.mode = mode));
  source.value = draft.source;
  inputs.value = draft.inputs;
  for (const button of document.querySelectorAll("[data-mode]")) button.ariaPressed = `${button.dataset.mode === mode}`;
  const options = examples.map(({ title, mode: its }, value) => its === mode && element("option", { value }, title));
  byId("examples").replaceChildren(element("option", { value: "", hidden: true }, "Examples"), ...options.filter(Boolean));
  byId("examples").value = "";
  showProblems([]);
  readInputs();
  check();
}

/** The inputs as they were typed, so that the server sees every digit; null if they are not an object. */
function readInputs() {
  const text = inputs.value.trim() || "{}";
  let problem = text.startsWith("{") ? "" : "The inputs must be a JSON object";
  try {
    JSON.parse(text);
  } catch (error) {
    problem = error.message;
  }
  Object.assign(byId("inputs-note"), { textContent: problem || "A JSON object", className: problem ? "muted bad" : "muted" });
  return problem ? null : text;
}

function showProblems(diagnostics) {
  const placed = diagnostics.filter((diagnostic) => diagnostic.line).sort((a, b) => a.warning - b.warning);
  source.mark(placed);
  const rows = placed.map((found) =>
    element(
      "button",
      { onclick: () => source.goTo(found) },
      span(found.warning ? "pill warning" : "pill bad", `Line ${found.line}`),
      ...prose(found.message),
      found.help && element("span", { className: "muted" }, ...prose(found.help)),
    ),
  );
  byId("problems").replaceChildren(...rows);
}

let posts = 0;

/** Posts the script, and marks what the server found unless the script has changed since. */
async function post(path, inputsText = "{}") {
  const [turn, { mode, value }] = [++posts, source];
  const reply = await request(path, `{"mode": "${mode}", "source": ${JSON.stringify(value)}, "inputs": ${inputsText}}`);
  if (turn === posts && source.value === value) showProblems(reply.diagnostics ?? []);
  return reply;
}

let lastRun;

async function check() {
  if (source.value !== lastRun) await post("api/lmx/check");
}

async function run() {
  if (byId("run").disabled) return;
  const given = readInputs();
  if (given === null) return inputs.area.focus();
  byId("run").disabled = true;
  byId("status").replaceChildren(span("pill muted", "Running…"));
  lastRun = source.value;
  const started = performance.now();
  showReport(await post("api/lmx/run?diagnostics", given), performance.now() - started);
  byId("run").disabled = false;
  byId("outcome").scrollIntoView({ behavior: "smooth", block: "nearest" });
  tools.refresh();
}

function showAccount({ status, caller, credits }) {
  const refused = status === 401;
  byId("sign-in").hidden = !refused && !caller;
  byId("sign-in").textContent = refused ? "Enter token" : "Change token";
  const left = typeof credits === "number" ? ` · ${counted(credits, "credit")} left` : "";
  byId("account").textContent = caller ? caller + left : "";
  byId("token-note").hidden = !(refused && sessionStorage.getItem("token"));
}

async function start() {
  const reply = await request("api/examples");
  examples = [...(reply.examples ?? []), ...EXAMPLES];
  setMode(sessionStorage.getItem("mode") ?? "lma");
  await tools.refresh();
  if (reply.status === 401) byId("token-dialog").showModal();
}

for (const button of document.querySelectorAll("[data-mode]")) {
  button.addEventListener("click", () => setMode(button.dataset.mode));
}
byId("examples").addEventListener("change", ({ target }) => {
  const draft = draftOf(examples[target.value]);
  target.value = "";
  inputs.replace(draft.inputs);
  source.replace(draft.source);
});
byId("run").addEventListener("click", run);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
});
byId("sign-in").addEventListener("click", () => byId("token-dialog").showModal());
byId("token-dialog").addEventListener("submit", () => {
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  start();
});
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = dark ? "light" : "dark"));
});
window.addEventListener("focus", () => tools.refresh());

if (localStorage.getItem("theme")) document.documentElement.dataset.theme = localStorage.getItem("theme");
start();
