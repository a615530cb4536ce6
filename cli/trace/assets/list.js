// The items that pass the filters, a page at a time.

const PAGE = 100;

class List {
  // `changed` is given a 1 for each item that passes, and the number of the chosen one.
  constructor(changed) {
    Object.assign(this, { changed, state: null, tag: null, found: null, page: 0 });
    const counts = Map.groupBy(items, (item) => item.state);
    for (const state of [null, ...trace.states.filter((each) => counts.has(each))]) {
      const name = { null: "all", other: "tools and data" }[state] ?? state;
      const chip = button("", () => this.filter({ state }), `${name} ${number((counts.get(state) ?? items).length)}`);
      chip.dataset.state = state;
      $("#states").append(chip);
    }
    $("#tag").addEventListener("click", () => this.filter({ tag: null }));
    $("#order").addEventListener("change", () => this.filter({}));
    $("#search").addEventListener("input", () => this.search($("#search").value));
    $("#previous").addEventListener("click", () => this.choose(this.passing[(this.page - 1) * PAGE]));
    $("#next").addEventListener("click", () => this.choose(this.passing[(this.page + 1) * PAGE]));
    $("#list").addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.choose(this.passing[this.passing.indexOf(this.chosen) + step] ?? this.chosen);
    });
  }

  // It gives way every few milliseconds, and stops if the text has changed meanwhile.
  async search(typed) {
    const wanted = typed.toLowerCase(), found = new Uint8Array(items.length);
    const spelt = JSON.stringify(wanted).slice(1, -1).replaceAll("<", "\\u003c");
    const holds = (value) => (
      typeof value === "string" ? value.toLowerCase().includes(wanted) : Object.values(value ?? 0).some(holds)
    );
    let rested = performance.now();
    for (const [n, part] of typed ? parts.entries() : []) {
      if (performance.now() - rested > 30) {
        await new Promise((resume) => setTimeout(resume));
        if ($("#search").value !== typed) return;
        rested = performance.now();
      }
      if (!part.textContent.toLowerCase().includes(spelt)) continue;
      for (const item of items.slice(n * trace.part, (n + 1) * trace.part)) found[item.number] = holds(attemptsOf(item));
    }
    this.filter({ found: typed ? found : null });
  }

  filter(change) {
    Object.assign(this, change);
    const tag = trace.names.indexOf(this.tag), order = $("#order").value;
    this.passing = items.filter((item) => (
      (!this.state || item.state === this.state)
      && (!this.tag || item.tags.includes(tag))
      && (!this.found || this.found[item.number])
    ));
    if (order !== "start") this.passing.sort((a, b) => b[order] - a[order]);
    this.shown = new Uint8Array(items.length);
    for (const item of this.passing) this.shown[item.number] = 1;
    for (const chip of $("#states").children) chip.ariaPressed = chip.dataset.state === String(this.state);
    $("#tag").hidden = !this.tag;
    $("#tag").textContent = `${this.tag} ×`;
    this.choose(this.passing[0]);
  }

  choose(item) {
    if (item && !this.shown[item.number]) {
      $("#search").value = "";
      this.filter({ state: null, tag: null, found: null });
    }
    this.chosen = item;
    this.page = Math.max(Math.floor(this.passing.indexOf(item) / PAGE), 0);
    const list = $("#list"), first = this.page * PAGE, page = this.passing.slice(first, first + PAGE);
    list.replaceChildren(...page.map((each) => this.row(each)));
    if (!item) list.append(element("p", "empty", "No call matches."));
    $("#range").textContent = item ? `${number(first + 1)}–${number(first + page.length)} of ${number(this.passing.length)}` : "";
    $("#previous").disabled = !this.page;
    $("#next").disabled = first + PAGE >= this.passing.length;
    const row = list.querySelector('[aria-selected="true"]');
    if (row) {
      const least = row.offsetTop + row.offsetHeight - list.clientHeight;
      list.scrollTop = Math.min(Math.max(list.scrollTop, least), row.offsetTop);
    }
    showDetail(item);
    this.changed(this.shown, item?.number);
  }

  row(item) {
    const facts = [`#${number(item.number + 1)}`, time(item.took), item.requests > 1 && counted(item.requests, "attempt")];
    const row = element(
      "div",
      "row",
      element("span", "name", ...label(item.site)),
      element("span", "muted", facts.filter(Boolean).join(" · ")),
      pill(item.state),
    );
    row.role = "option";
    row.ariaSelected = item === this.chosen;
    row.addEventListener("click", () => this.choose(item));
    return row;
  }
}
