// The chosen group: its amplitude, its atoms and its path in u.

const ATOM_CURVE_CANVAS = { width: 240, height: 110 };
const WIDEST_SMALL_ATOM = 32; // pixels
const POINTS_ON_A_CIRCLE = 96;

/** A canvas for each of a group's atoms, all on one scale. Above the lowest layer they are weights, so signed. */
function atomCanvases(choice, place, curveSize) {
  const stack = choice.atoms.get(place);
  const limit = peak(stack.values) || 1;
  const shade = choice.facts.number > 0 ? signedShade(limit) : plainShade([-limit, limit]);
  return range(stack.shape[0]).map((member) => {
    const canvas = element("canvas");
    const picture = pictureAt(stack, member);
    if (isCurves(picture)) paintCurves(canvas, [{ picture }], [-limit, limit], curveSize);
    else paintPixels(canvas, picture, shade, RGB.faint);
    canvas.title = `member ${member}`;
    canvas.style.borderColor = colour(member);
    canvas.classList.toggle("large", canvas.width > WIDEST_SMALL_ATOM);
    return canvas;
  });
}

class GroupPanel {
  memberChart = new TimeChart("member-chart");
  planeChart = new Chart("plane-chart");

  draw(choice) {
    const { track } = choice;
    byId("atoms").replaceChildren(...atomCanvases(choice, choice.place, ATOM_CURVE_CANVAS));
    setText("strength-name", choice.strengthName);
    setShown("sigma-reading", track.sigma);
    setShown("strength-reading", track.u);
    setShown("path", track.u);
    if (!track.u) return;

    this.paths = this.pathsOf(choice, track);
    this.otherPaths = choice.otherTrack?.u ? this.pathsOf(choice, choice.otherTrack) : [];
    const sizes = this.paths.map(peak);
    const largestFirst = range(sizes.length).sort((one, other) => sizes[other] - sizes[one]);
    this.plane = largestFirst.slice(0, 2).sort((one, other) => one - other);
    this.planeChart.shown = this.plane.length === 2;
    setText("plane-key", this.planeKey(choice));

    const linesOf = (paths, dash) =>
      paths.map((path, member) => line(choice, path, `member ${member}`, colour(member), { dash }));
    const traces = [...linesOf(this.paths, "solid"), ...linesOf(this.otherPaths, "dot")];
    this.memberChart.draw(choice, traces, { yaxis: axis("u") });
  }

  /** Each member's u over time, without any padding. */
  pathsOf(choice, track) {
    const size = choice.facts.sizes[choice.locate(choice.unit).group];
    return range(size).map((member) => track.u.column(choice.place * track.u.shape[2] + member));
  }

  planeKey({ facts }) {
    if (this.plane.length < 2 || !facts.hasSilentZone) return "";
    if (this.paths.length === 2) return "The group is silent within the dashed threshold.";
    return "The dashed line is the threshold. The other members count too, and shrink the shaded silent zone.";
  }

  move(choice) {
    const { track, row, place } = choice;
    const threshold = track.threshold?.at(row, place);
    setText("sigma-now", number(track.sigma?.at(row, place)));
    setText("strength-now", number(track.strength?.at(row, place)));
    setText("threshold-now", threshold === Infinity ? "∞ (lesioned)" : number(threshold));
    if (!track.u) return;
    this.memberChart.move(choice);
    if (this.plane.length === 2) this.drawPlane(choice, threshold);
  }

  drawPlane(choice, threshold) {
    const [across, up] = this.plane;
    const pathIn = (paths, look) => ({ x: paths[across], y: paths[up], mode: "lines", line: look, hoverinfo: "x+y" });
    const paths = [pathIn(this.paths, { color: CHOSEN, width: 1.5, simplify: false })];
    if (this.otherPaths.length) paths.push(pathIn(this.otherPaths, { color: COLOURS[1], width: 1.5, dash: "dot" }));
    const levels = choice.track.threshold.column(choice.place);
    const reach = 1.1 * peak([...paths.flatMap(({ x, y }) => [...x, ...y]), ...levels]) || 1;
    const now = {
      x: [this.paths[across][choice.row]],
      y: [this.paths[up][choice.row]],
      mode: "markers",
      marker: { color: CHOSEN, size: 8 },
      hoverinfo: "x+y",
    };
    const square = { range: [-reach, reach], constrain: "domain" };
    this.planeChart.draw(choice, [...this.silentZone(choice, threshold, reach), ...paths, now], {
      xaxis: axis(`member ${across}`, square),
      yaxis: axis(`member ${up}`, { ...square, scaleanchor: "x" }),
      uirevision: `${choice.zoomKey} ${choice.place}`,
    });
  }

  /** Where the plane cuts it now, shaded, and its outline if the other members were 0. */
  silentZone({ facts, row }, threshold, reach) {
    if (!facts.hasSilentZone) return [];
    const counted = (value) => (facts.nonnegative ? Math.max(value, 0) : value);
    const rest = this.paths.filter((_, member) => !this.plane.includes(member)).map((path) => counted(path[row]));
    const outline = (radius) => this.outline(radius, facts.nonnegative, 2 * reach);
    const left = Math.sqrt(threshold ** 2 - Math.hypot(...rest) ** 2);
    return [
      { ...outline(left), fill: "toself", fillcolor: "rgba(0, 0, 0, 0.09)", line: { width: 0 } },
      { ...outline(threshold), line: { color: INK, width: 1, dash: "dash" } },
    ];
  }

  /** A circle. If only positive parts count, it has no end on the negative sides. `far` is out of sight. */
  outline(radius, nonnegative, far) {
    const near = Math.min(radius, far);
    const turn = nonnegative ? Math.PI / 2 : 2 * Math.PI;
    const angles = range(POINTS_ON_A_CIRCLE + 1).map((index) => (turn * index) / POINTS_ON_A_CIRCLE);
    const arc = angles.map((angle) => [near * Math.cos(angle), near * Math.sin(angle)]);
    const corners = nonnegative ? [[-far, near], [-far, -far], [near, -far], [near, 0]] : [];
    const points = radius > 0 ? [...arc, ...corners] : [];
    return { x: points.map(([x]) => x), y: points.map(([, y]) => y), mode: "lines", hoverinfo: "skip" };
  }
}
