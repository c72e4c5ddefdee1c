// The energy and the duality gap.

class EnergyPanel {
  chart = new TimeChart("energy-chart");

  draw(choice) {
    setShown("energy", choice.track.energy);
    if (!choice.track.energy) return;
    const traces = linesOfRuns(choice, (track) => track.energy?.column(), "energy", COLOURS[0]);
    this.chart.draw(choice, traces, { yaxis: axis(choice.facts.energyName) });
  }

  move(choice) {
    setText("energy-now", number(choice.track.energy?.at(choice.row), 6));
    this.chart.move(choice);
  }
}

class GapPanel {
  chart = new TimeChart("gap-chart");

  draw(choice) {
    const { gap, gapFloor } = choice.track;
    this.chart.shown = gap;
    setText("gap-key", choice.facts.noGap);
    if (!gap) return;
    const traces = linesOfRuns(choice, (track) => track.gap?.column(), "gap", COLOURS[0]);
    const floor = gapFloor.at(0);
    if (gap.values.some((value) => value > 0 && value < floor)) {
      traces.push(level(choice, floor, "floor", MUTED));
      setText("gap-key", "Below the dashed line, it may be integration error or rounding.");
    }
    this.chart.draw(choice, ...logarithmic(traces, "gap / energy"));
  }

  move(choice) {
    setText("gap-now", number(choice.track.gap?.at(choice.row)));
    this.chart.move(choice);
  }
}
