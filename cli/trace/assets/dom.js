"use strict";
// What every part shares. Text from a trace only ever becomes a text node.

const $ = (selector) => document.querySelector(selector);
const trace = JSON.parse($("script.index").textContent);
const items = trace.items.map(([state, requests, took, cost, ...tags], number) => (
  { number, state: trace.states[state], requests, took, cost, tags, site: trace.names[tags[0]] }
));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(className, act, ...children) {
  const made = element("button", className, ...children);
  made.type = "button";
  made.addEventListener("click", act);
  return made;
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const pill = (state) => element("span", `pill ${state}`, state === "other" ? "done" : state);

function time(ms) {
  const [unit, size] = ms < 1000 ? ["ms", 1] : ["s", 1000];
  return `${number(Number((ms / size).toPrecision(3)))} ${unit}`;
}

// A name from the trace has two spaces between a place and what is there.
function label(name) {
  const [place, ...what] = name.split("  ");
  return [element("code", "", place), what.length && element("span", "detail", what.join("  "))];
}
