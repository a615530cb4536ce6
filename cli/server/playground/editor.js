import { element, span } from "./dom.js";
import { tokens } from "./highlight.js";

/** A textarea with highlighting, line numbers, and diagnostics marked where they are. */
export class Editor {
  #diagnostics = [];

  constructor(container, mode, onEdit) {
    this.mode = mode;
    this.painted = element("div", { ariaHidden: "true" });
    this.area = element("textarea", { ariaLabel: container.dataset.label, wrap: "off", autocapitalize: "off" });
    this.area.spellcheck = false;
    container.append(element("div", { className: "sheet" }, this.painted, this.area));
    this.area.addEventListener("input", () => {
      this.mark([]);
      this.area.scrollTo(0, 0);
      onEdit();
    });
    this.area.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
      const before = this.value.slice(0, this.area.selectionStart);
      event.preventDefault();
      this.#type("\n" + before.slice(before.lastIndexOf("\n") + 1).match(/^[ \t]*/)[0]);
      this.#caretLine().scrollIntoView({ block: "nearest", inline: "start" });
    });
  }

  get value() {
    return this.area.value;
  }

  set value(text) {
    this.area.value = text;
    this.mark([]);
  }

  /** Replaces everything, in a way that Ctrl+Z undoes. */
  replace(text) {
    this.area.focus();
    this.area.select();
    this.#type(text);
    this.area.setSelectionRange(0, 0);
  }

  /** Adds lines below the caret's, or above the first RETURN if they would never be reached. */
  insertLines(text) {
    const next = this.value.indexOf("\n", this.area.selectionStart);
    const last = this.value.search(/^return\b/im);
    let at = next < 0 ? this.value.length : next + 1;
    if (last >= 0) at = this.area.selectionStart ? Math.min(at, last) : last;
    this.area.focus();
    this.area.setSelectionRange(at, at);
    this.#type((at && this.value[at - 1] !== "\n" ? "\n" : "") + text + "\n");
  }

  goTo({ line, column }) {
    const lines = this.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const at = start + units(lines[line - 1] ?? "", column - 1);
    this.area.focus();
    this.area.setSelectionRange(at, at);
    this.#caretLine().scrollIntoView({ block: "nearest" });
  }

  mark(diagnostics) {
    this.#diagnostics = diagnostics;
    const lines = [[]];
    for (const [kind, piece] of tokens(this.value, this.mode)) {
      piece.split("\n").forEach((part, index) => {
        if (index) lines.push([]);
        if (part) lines.at(-1).push([kind, part]);
      });
    }
    const fragment = new DocumentFragment();
    lines.forEach((pieces, index) => fragment.append(this.#line(pieces, index + 1)));
    this.painted.replaceChildren(fragment);
  }

  #line(pieces, number) {
    const row = element("div", { className: "line" });
    const found = this.#diagnostics.find((diagnostic) => diagnostic.line === number);
    let [from, to] = [0, 0];
    if (found) {
      row.classList.add("flagged");
      row.classList.toggle("warned", found.warning);
      const text = pieces.map(([, piece]) => piece).join("");
      from = units(text, found.column - 1);
      to = found.length ? units(text, found.column - 1 + found.length) : from + text.slice(from).search(/\s|$/);
    }
    for (const [kind, piece] of pieces) {
      const [start, end] = [Math.max(from, 0), Math.max(to, 0)];
      const parts = [piece.slice(0, start), piece.slice(start, end), piece.slice(end)];
      row.append(span(kind, parts[0], parts[1] && span("mark", parts[1]), parts[2]));
      from -= piece.length;
      to -= piece.length;
    }
    return row;
  }

  #caretLine() {
    return this.painted.children[this.value.slice(0, this.area.selectionStart).split("\n").length - 1];
  }

  /** execCommand is the only way to edit a textarea and keep its undo history. */
  #type(text) {
    document.execCommand("insertText", false, text);
  }
}

/** The server counts code points, and JavaScript UTF-16 units. */
const units = (text, points) => [...text].slice(0, points).join("").length;
