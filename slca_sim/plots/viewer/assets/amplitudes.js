// Each group's amplitude now: as a stem in a dense layer, and in a convolution as a dot at its position.

const LARGEST_DOT = 16; // pixels across
const SPREAD_IN_A_CELL = 0.8;

class AmplitudePanel {
  chart = new Chart("amplitude-chart");

  draw(choice) {
    const { sigma, active } = choice.track;
    setShown("amplitudes", sigma || active);
    this.chart.shown = sigma;
    if (sigma) this.largest = Math.max(...choice.data.tracks.map((track) => peak(track.sigma?.values ?? []))) || 1;
  }

  move(choice) {
    setText("active-now", number(choice.track.active?.at(choice.row), 9));
    if (!choice.track.sigma) return;
    const isDense = choice.facts.grid.length === 0;
    const strokes = choice.strokes(MUTED);
    const shown = this.dots(choice, choice.track, isDense, (place) => strokes[place]);
    const traces = isDense ? [this.stems(shown), shown] : [shown];
    if (choice.otherTrack?.sigma) {
      const crosses = this.dots(choice, choice.otherTrack, isDense, () => COLOURS[1]);
      Object.assign(crosses.marker, { symbol: "x-thin", line: { color: COLOURS[1], width: 1 } });
      traces.push(crosses);
    }
    this.chart.draw(choice, traces, this.axes(choice.facts));
  }

  /** Of the active groups, with the weakest first so that the strongest lie on top. */
  dots(choice, track, isDense, strokeOf) {
    const sigma = track.sigma.row(choice.row);
    const { units } = choice.data;
    const places = range(units.length).filter((place) => sigma[place] > 0).reverse();
    const points = places.map((place) => (isDense ? [units[place], sigma[place]] : this.spot(choice, units[place])));
    const sizes = places.map((place) => (isDense ? 7 : 3 + LARGEST_DOT * Math.sqrt(sigma[place] / this.largest)));
    return {
      x: points.map(([x]) => x),
      y: points.map(([, y]) => y),
      customdata: places,
      text: places.map((place) => `group ${choice.nameOf(units[place])}<br>σ ${number(sigma[place])}`),
      hoverinfo: "text",
      mode: "markers",
      marker: { size: sizes, color: places.map(strokeOf), opacity: 0.85, line: { width: 0 } },
    };
  }

  stems({ x, y }) {
    return {
      x: x.flatMap((group) => [group, group, null]),
      y: y.flatMap((sigma) => [0, sigma, null]),
      mode: "lines",
      line: { color: MUTED, width: 1 },
      hoverinfo: "skip",
    };
  }

  /** On a grid, the groups of one position are spread over its cell, so that none hides another. */
  spot(choice, unit) {
    const { group, position } = choice.locate(unit);
    if (position.length === 1) return [position[0], group];
    const side = Math.ceil(Math.sqrt(choice.facts.sizes.length));
    const offset = (index) => SPREAD_IN_A_CELL * ((index + 0.5) / side - 0.5);
    return [position[1] + offset(group % side), position[0] + offset(Math.floor(group / side))];
  }

  axes({ grid, sizes }) {
    const counting = (title, count, { down = false } = {}) => {
      const margin = Math.max(0.5, count / 50);
      const ends = [-margin, count - 1 + margin];
      return axis(title, { range: down ? ends.reverse() : ends, zeroline: false, dtick: count < 8 ? 1 : undefined });
    };
    const groups = counting("group", sizes.length);
    if (grid.length === 0) return { xaxis: groups, yaxis: axis("σ", { range: [0, 1.08 * this.largest] }) };
    if (grid.length === 1) return { xaxis: counting("position", grid[0]), yaxis: groups };
    return { xaxis: counting("column", grid[1]), yaxis: counting("row", grid[0], { down: true }) };
  }
}
