// Charts, drawn by Plotly. It reads some markup in its text, so it is never given a name or a label of the user's.

// They are fixed, so that the cursor can be placed without drawing a chart again.
const MARGINS = { l: 52, r: 8, t: 8, b: 34 };
const CHOSEN = "#000000";

async function loadPlotly() {
  document.head.append(element("script", await inflate(byId("library").textContent).text()));
}

function axis(title, options = {}) {
  return {
    type: "linear",
    title: { text: title, standoff: 4 },
    gridcolor: "#EEEEEE",
    zerolinecolor: "#DDDDDD",
    exponentformat: "e",
    minorloglabels: "complete",
    hoverformat: ".3~g",
    automargin: false,
    ...options,
  };
}

/** The curves without their zeros, and a logarithmic y axis for them. If the first has only zeros, it is linear. */
function logarithmic(traces, title) {
  if (peak(traces[0].y) === 0) return [traces, { yaxis: axis(title) }];
  const positive = traces.map((trace) => ({ ...trace, y: trace.y.map((value) => (value > 0 ? value : NaN)) }));
  const values = positive.flatMap((trace) => trace.y).filter(Number.isFinite);
  const decades = Math.log10(Math.max(...values) / Math.min(...values));
  // Left alone, Plotly would then label every digit, and the labels would overlap.
  const dtick = decades > 0.6 && decades < 2 ? "D2" : undefined;
  return [positive, { yaxis: axis(title, { type: "log", dtick }) }];
}

/** A curve over time. */
function line(choice, values, name, stroke, { width = 1.5, dash = "solid", shape = "linear" } = {}) {
  return {
    x: choice.t,
    y: values,
    mode: choice.t.length > 1 ? "lines" : "markers",
    line: { color: stroke, width, dash, shape, simplify: false },
    marker: { color: stroke },
    hovertemplate: `${name}<br>%{y} at t = %{x}<extra></extra>`,
  };
}

/** A dashed line at one height. */
function level(choice, height, name, stroke) {
  return line(choice, choice.t.map(() => height), name, stroke, { width: 1, dash: "dash" });
}

/** One curve for the run that is shown, and a dotted one for any other. `valuesOf` takes a track. */
function linesOfRuns(choice, valuesOf, name, stroke, look = {}) {
  const shown = line(choice, valuesOf(choice.track), name, stroke, look);
  const ofOther = choice.otherTrack && valuesOf(choice.otherTrack);
  if (!ofOther) return [shown];
  return [shown, line(choice, ofOther, `${name}, other run`, COLOURS[1], { ...look, dash: "dot" })];
}

/** A point's `customdata` is the place of the group that a click on it chooses. */
class Chart {
  constructor(id) {
    this.node = byId(id);
  }

  set shown(isShown) {
    this.node.parentElement.hidden = !isShown;
  }

  draw(choice, traces, layout) {
    const isNew = !this.node.data;
    const common = {
      margin: MARGINS,
      font: { family: "system-ui, sans-serif", size: 11, color: INK },
      showlegend: false,
      hovermode: "closest",
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must be able to scroll
      uirevision: choice.zoomKey,
    };
    Plotly.react(this.node, traces, { ...common, ...layout }, { displayModeBar: false, showTips: false });
    if (isNew) this.listen(choice);
  }

  listen(choice) {
    new ResizeObserver(() => this.fit()).observe(this.node);
    this.node.on("plotly_click", ({ points: [point] }) => this.clicked(choice, point));
  }

  fit() {
    const { width } = this.node.querySelector("svg").getBoundingClientRect();
    if (this.node.offsetWidth && Math.abs(this.node.offsetWidth - width) > 1) Plotly.Plots.resize(this.node);
  }

  clicked(choice, point) {
    if (Number.isInteger(point.customdata)) choice.set({ place: point.customdata });
  }
}

/** One with time along x, and a cursor at the chosen time. A click on a curve that is no group's goes to that time. */
class TimeChart extends Chart {
  constructor(id) {
    super(id);
    this.cursor = element("div");
    this.cursor.className = "cursor";
    Object.assign(this.cursor.style, { top: `${MARGINS.t}px`, bottom: `${MARGINS.b}px` });
    this.node.after(this.cursor);
  }

  draw(choice, traces, layout) {
    const xaxis = axis("time", { hoverformat: ".4~g", ...(choice.logTime ? { type: "log", dtick: 1 } : {}) });
    super.draw(choice, traces, { xaxis, ...layout });
  }

  listen(choice) {
    super.listen(choice);
    this.node.on("plotly_relayout", () => this.move(choice));
  }

  clicked(choice, point) {
    if (Number.isInteger(point.customdata)) super.clicked(choice, point);
    else choice.set({ row: choice.rowNearest(point.x) });
  }

  move(choice) {
    if (!this.node.layout) return;
    const [first, last] = this.node.layout.xaxis.range;
    const time = choice.t[choice.row];
    const share = ((choice.logTime ? Math.log10(time) : time) - first) / (last - first);
    this.cursor.hidden = !(Math.abs(share - 0.5) <= 0.501);
    this.cursor.style.left = `calc(${MARGINS.l}px + ${share} * (100% - ${MARGINS.l + MARGINS.r}px))`;
  }
}
