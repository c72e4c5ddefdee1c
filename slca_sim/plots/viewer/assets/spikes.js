// A raster, with a row for each group that sent spikes.

const HALF_TICK = 0.4; // of a row
const MOST_ROW_NAMES = 10;

class SpikePanel {
  chart = new TimeChart("spike-chart");

  draw(choice) {
    const { spikes } = choice.track;
    setShown("spikes", spikes);
    if (!spikes) return;
    setText("message-count", spikes.count.toLocaleString("en"));
    const thinned = spikes.stride > 1 ? ` Thinned to one message in ${spikes.stride}.` : "";
    setText("spike-key", `A tick is one neuron's message: red if positive, and blue if negative.${thinned}`);

    const senders = [...new Set(spikes.unit.values)].sort((one, other) => one - other);
    const named = range(senders.length).filter((row) => row % Math.ceil(senders.length / MOST_ROW_NAMES) === 0);
    const yaxis = axis("group", {
      range: [-1, senders.length],
      tickvals: named,
      ticktext: named.map((row) => String(choice.locate(senders[row]).group)),
      showgrid: false,
      zeroline: false,
    });
    const traces = [this.ticks(choice, senders, 1, RGB.positive), this.ticks(choice, senders, -1, RGB.negative)];
    const span = { ...line(choice, choice.t.map(() => -1), "", FAINT), hoverinfo: "skip", hovertemplate: "" };
    this.chart.draw(choice, [...traces, span], { yaxis, shapes: this.band(senders.indexOf(choice.unit)) });
  }

  /** Those of one sign, as one broken line. */
  ticks(choice, senders, sign, rgb) {
    const { time, unit, sign: signs } = choice.track.spikes;
    const rows = new Map(
      senders.map((sender, row) => [sender, { row, name: choice.nameOf(sender), place: choice.placeOf(sender) }]),
    );
    const sent = range(time.shape[0]).filter((index) => signs.at(index) === sign);
    const sentBy = sent.map((index) => rows.get(unit.at(index)));
    return {
      x: sent.flatMap((index) => [time.at(index), time.at(index), null]),
      y: sentBy.flatMap(({ row }) => [row - HALF_TICK, row + HALF_TICK, null]),
      text: sentBy.flatMap(({ name }) => [name, name, null]),
      customdata: sentBy.flatMap(({ place }) => (place < 0 ? [null, null, null] : [place, place, null])),
      mode: "lines",
      line: { color: `rgb(${rgb})`, width: 1, simplify: false },
      hovertemplate: "group %{text} at t = %{x}<extra></extra>",
    };
  }

  /** Behind the chosen group's row. */
  band(row) {
    if (row < 0) return [];
    const extent = { xref: "paper", x0: 0, x1: 1, y0: row - 0.5, y1: row + 0.5 };
    return [{ type: "rect", ...extent, fillcolor: "#FFE9A8", line: { width: 0 }, layer: "below" }];
  }

  move(choice) {
    this.chart.move(choice);
  }
}
