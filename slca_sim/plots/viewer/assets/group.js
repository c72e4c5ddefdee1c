// The chosen group: its amplitude, its atoms and its path in u.

const ATOM_CURVE_CANVAS = { width: 240, height: 110 };
const WIDEST_SMALL_ATOM = 32; // pixels
const POINTS_ON_A_CIRCLE = 96;

/** A canvas for each of a group's atoms, all on one scale. Above the lowest layer they are weights, so signed. */
function atomCanvases(choice, place) {
  const stack = choice.atoms.get(place);
  const limit = peak(stack.values) || 1;
  const shade = choice.facts.number > 0 ? signedShade(limit) : plainShade([-limit, limit]);
  return range(stack.shape[0]).map((member) => {
    const canvas = element("canvas");
    const picture = pictureAt(stack, member);
    if (isCurves(picture)) paintCurves(canvas, [{ picture }], [-limit, limit], ATOM_CURVE_CANVAS);
    else paintPixels(canvas, picture, shade);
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
    byId("atoms").replaceChildren(...atomCanvases(choice, choice.place));
    setShown("sigma-reading", track.sigma);
    setShown("strength-reading", track.u);
    setShown("path", track.u);
    if (!track.u) return;

    this.paths = this.pathsOf(choice, track);
    const sizes = this.paths.map(peak);
    this.plane = range(sizes.length).sort((one, other) => sizes[other] - sizes[one]).slice(0, 2).sort((a, b) => a - b);
    this.planeChart.shown = this.plane.length === 2;
    setText("plane-key", this.planeKey(choice));

    const others = choice.otherTrack?.u ? this.pathsOf(choice, choice.otherTrack) : [];
    const linesOf = (paths, dash) =>
      paths.map((path, member) => line(choice, path, `member ${member}`, colour(member), { dash }));
    this.otherPaths = others;
    this.memberChart.draw(choice, [...linesOf(this.paths, "solid"), ...linesOf(others, "dot")], { yaxis: axis("u") });
  }

  /** Each member's u over time, without any padding. */
  pathsOf(choice, track) {
    const size = choice.facts.sizes[choice.locate(choice.unit).group];
    return range(size).map((member) => track.u.column(choice.place * track.u.shape[2] + member));
  }

  planeKey({ facts }) {
    if (this.plane.length < 2 || !facts.hasSilentZone) return "";
    const cut = this.paths.length > 2 ? ", with its other members as they are now" : "";
    return `The group is silent in the shaded zone${cut}.`;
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
    const paths = [pathIn(this.paths, { color: CHOSEN, width: 1.5 })];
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
    this.planeChart.draw(choice, [this.silentZone(choice, threshold, reach), ...paths, now], {
      xaxis: axis(`member ${across}`, square),
      yaxis: axis(`member ${up}`, { ...square, scaleanchor: "x" }),
      uirevision: `${choice.zoomKey} ${choice.place}`,
    });
  }

  /** Where the plane cuts it. If only positive parts count, it has no end on the negative sides. */
  silentZone({ facts, row }, threshold, reach) {
    const counted = (value) => (facts.nonnegative ? Math.max(value, 0) : value);
    const rest = this.paths.filter((_, member) => !this.plane.includes(member)).map((path) => counted(path[row]));
    const far = 2 * reach;
    const radius = Math.min(far, Math.sqrt(threshold ** 2 - Math.hypot(...rest) ** 2));
    const turn = facts.nonnegative ? Math.PI / 2 : 2 * Math.PI;
    const angles = range(POINTS_ON_A_CIRCLE + 1).map((index) => (turn * index) / POINTS_ON_A_CIRCLE);
    const arc = angles.map((angle) => [radius * Math.cos(angle), radius * Math.sin(angle)]);
    const corners = facts.nonnegative ? [[-far, radius], [-far, -far], [radius, -far], [radius, 0]] : [];
    const outline = facts.hasSilentZone && radius > 0 ? [...arc, ...corners] : [];
    return {
      x: outline.map(([x]) => x),
      y: outline.map(([, y]) => y),
      mode: "lines",
      fill: "toself",
      fillcolor: "rgba(0, 0, 0, 0.07)",
      line: { color: OTHER_GROUPS, width: 1, dash: "dash" },
      hoverinfo: "skip",
    };
  }
}
