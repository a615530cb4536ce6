// Every call as a bar on a canvas. Calls that overlap in time are in different lanes.

const BAND = 24, AXIS = 22, LEAST_DRAG = 4;
const MEANINGS = {
  valid: "valid", invalid: "broke a rule", flagged: "flagged", failed: "failed",
  cancelled: "cancelled", other: "tools and data",
};
const PAINT_ORDER = ["cancelled", "valid", "other", "flagged", "invalid", "failed"];

class Timeline {
  constructor(choose) {
    this.canvas = $("canvas");
    this.bars = trace.bars.map(([start, took, lane, state, item]) => (
      { start, end: start + took, lane, state: trace.states[state], item }
    ));
    this.byState = Map.groupBy(this.bars, (bar) => bar.state);
    this.lanes = this.bars.reduce((most, bar) => Math.max(most, bar.lane + 1), 1);
    const end = this.bars.reduce((last, bar) => Math.max(last, bar.end), 1);
    this.whole = this.view = [0, Math.max(end, ...trace.fanouts.map(([start, took]) => start + took))];
    this.top = trace.fanouts.length ? BAND : 0;
    this.lane = Math.min(18, (this.lanes > 32 ? 220 : 150) / this.lanes);
    this.height = Math.ceil(this.top + this.lane * this.lanes + AXIS);
    this.canvas.style.height = `${this.height}px`;
    this.swatches = {};
    for (const [state, meaning] of Object.entries(MEANINGS)) {
      if (!this.byState.has(state)) continue;
      $("#legend").append(element("span", state, this.swatches[state] = element("i"), meaning));
    }
    this.listen(choose);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  x(ms) { return (ms - this.view[0]) / (this.view[1] - this.view[0]) * this.width; }

  ms(x) { return this.view[0] + x / this.width * (this.view[1] - this.view[0]); }

  zoom(view) {
    this.view = view;
    $("#unzoom").hidden = view === this.whole;
    this.draw();
  }

  // `shown` has a 1 for each item that passes the filters.
  mark(shown, chosen) {
    [this.shown, this.chosen] = [shown, chosen];
    this.draw();
  }

  draw() {
    const { canvas } = this, scale = devicePixelRatio, style = getComputedStyle(canvas);
    this.width = canvas.clientWidth;
    [canvas.width, canvas.height] = [this.width * scale, this.height * scale];
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    pen.font = `11.5px ${style.fontFamily}`;
    this.drawAxis(pen, style);
    this.drawFanouts(pen, style);
    for (const state of PAINT_ORDER.filter((each) => this.byState.has(each))) {
      pen.fillStyle = getComputedStyle(this.swatches[state]).backgroundColor;
      this.drawBars(pen, this.byState.get(state), 0);
      this.drawBars(pen, this.byState.get(state), 1);
    }
    [pen.strokeStyle, pen.lineWidth] = [style.color, 1.5];
    for (const bar of this.bars) if (bar.item === this.chosen) pen.strokeRect(...this.box(bar));
  }

  // A bar that would cover no new pixel of its lane is skipped, so drawing takes bounded time.
  drawBars(pen, bars, shown) {
    const painted = new Float32Array(this.height).fill(-Infinity);
    pen.globalAlpha = shown ? 1 : 0.18;
    for (const bar of bars) {
      if (this.shown?.[bar.item] !== shown || bar.end < this.view[0] || bar.start > this.view[1]) continue;
      const box = this.box(bar), row = Math.floor(box[1]);
      if (box[0] + box[2] < painted[row] + 1) continue;
      painted[row] = box[0] + box[2];
      pen.fillRect(...box);
    }
  }

  box(bar) {
    const left = Math.max(this.x(bar.start), -2), width = Math.min(this.x(bar.end), this.width + 2) - left;
    const gap = this.lane > 4 ? 1.5 : 0;
    return [left, this.top + bar.lane * this.lane, Math.max(width - gap, 1.5), Math.max(this.lane - gap, 1)];
  }

  drawAxis(pen, style) {
    const rough = (this.view[1] - this.view[0]) / Math.max(this.width / 110, 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
    for (let tick = Math.ceil(this.view[0] / step); tick * step <= this.view[1]; tick++) {
      const x = Math.round(this.x(tick * step));
      const text = `${(tick * step / 1000).toLocaleString("en-US", { maximumFractionDigits: 6 })} s`;
      pen.fillStyle = style.borderTopColor;
      pen.fillRect(x, 0, 1, this.height - 4);
      pen.fillStyle = style.outlineColor;
      if (x + pen.measureText(text).width + 4 < this.width) pen.fillText(text, x + 4, this.height - 6);
    }
  }

  // The longest come first. One that is inside another is not drawn.
  drawFanouts(pen, style) {
    const drawn = [];
    for (const [start, took, text] of trace.fanouts) {
      const left = Math.max(this.x(start), 0), right = Math.min(this.x(start + took), this.width);
      if (right - left < 2 || drawn.some(([from, to]) => left < to && right > from)) continue;
      drawn.push([left, right]);
      pen.fillStyle = style.borderTopColor;
      pen.fillRect(left, 0, right - left - 1, BAND - 5);
      pen.fillStyle = style.color;
      const fits = [text, "parallel over"].find((each) => pen.measureText(each).width < right - left - 14);
      if (fits) pen.fillText(fits, left + 7, 13.5);
    }
  }

  barAt({ offsetX, offsetY }) {
    const lane = Math.floor((offsetY - this.top) / this.lane);
    const near = (slack) => {
      const from = this.ms(offsetX - slack), to = this.ms(offsetX + slack);
      return this.bars.find((bar) => bar.lane === lane && bar.start <= to && bar.end >= from);
    };
    return near(0) ?? near(2);
  }

  listen(choose) {
    const { canvas } = this, brush = $("#brush");
    let pressed = null;
    canvas.addEventListener("pointerdown", (event) => {
      pressed = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      this.showTip(pressed === null && this.barAt(event), event);
      brush.hidden = pressed === null;
      brush.style.left = `${Math.min(pressed, event.offsetX)}px`;
      brush.style.width = `${Math.abs(pressed - event.offsetX)}px`;
    });
    canvas.addEventListener("pointerup", (event) => {
      if (pressed === null) return;
      const [from, to] = [pressed, event.offsetX].sort((a, b) => a - b), bar = this.barAt(event);
      [pressed, brush.hidden] = [null, true];
      if (to - from >= LEAST_DRAG) this.zoom([this.ms(from), Math.max(this.ms(to), this.ms(from) + 0.1)]);
      else if (bar) choose(items[bar.item]);
    });
    canvas.addEventListener("pointercancel", () => { [pressed, brush.hidden] = [null, true]; });
    canvas.addEventListener("pointerleave", () => this.showTip(null));
    $("#unzoom").addEventListener("click", () => this.zoom(this.whole));
  }

  showTip(bar, event) {
    const tip = $("#tip");
    tip.hidden = !bar;
    if (!bar) return;
    tip.textContent = `#${number(bar.item + 1)} · ${items[bar.item].site} · ${time(bar.end - bar.start)}`;
    tip.style.left = `${Math.max(Math.min(event.offsetX + 12, this.width - tip.offsetWidth), 0)}px`;
    tip.style.top = `${event.offsetY - 30}px`;
  }
}
