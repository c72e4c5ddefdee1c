// The length of each group's u over time, against the threshold.

class PotentialPanel {
  chart = new TimeChart("potential-chart");

  draw(choice) {
    const { track, facts, place } = choice;
    setShown("potentials", track.strength);
    if (!track.strength) return;
    const level = facts.hasSilentZone ? "the threshold" : "λ; this threshold has no silent zone";
    setText("potentials-title", `${facts.potentialsTitle}, against ${level}`);

    const name = `group ${choice.nameOf(choice.unit)}`;
    const traces = [
      this.everyGroup(choice),
      ...this.rivalLines(choice),
      ...linesOfRuns(choice, (one) => one.strength?.column(place), name, CHOSEN, { width: 2.5 }),
      ...this.thresholdLines(choice),
    ];
    const title = facts.nonnegative ? "‖max(u, 0)‖" : "‖u‖";
    this.chart.draw(choice, traces, { yaxis: axis(title, { rangemode: "tozero" }) });
  }

  /** As one broken line, which is far quicker to draw than one a group. */
  everyGroup(choice) {
    const places = range(choice.data.units.length);
    const times = [...choice.t, null];
    const names = choice.data.units.map((unit) => `group ${choice.nameOf(unit)}`);
    const values = places.flatMap((place) => [...choice.track.strength.column(place), null]);
    return {
      ...line(choice, values, "%{text}", FAINT, { width: 0.7, simplify: true }),
      x: places.flatMap(() => times),
      text: places.flatMap((place) => times.map(() => names[place])),
      customdata: places.flatMap((place) => times.map(() => place)),
    };
  }

  rivalLines(choice) {
    return choice.rivals.flatMap(({ unit, place }, rank) => {
      if (place < 0) return [];
      const trace = line(choice, choice.track.strength.column(place), `group ${choice.nameOf(unit)}`, colour(rank));
      return [{ ...trace, customdata: choice.t.map(() => place) }];
    });
  }

  /** The chosen group's own, and the layer's if that is another. A lesion makes the group's infinite. */
  thresholdLines(choice) {
    const own = choice.track.threshold.column(choice.place);
    const shared = choice.track.sharedThreshold.column();
    const look = { width: 1.3, dash: "dash", shape: "hv" };
    if (own.every((level, row) => Math.abs(level - shared[row]) <= 1e-4 * shared[row])) {
      return [line(choice, shared, "threshold", INK, look)];
    }
    return [
      line(choice, shared, "the layer's threshold", OTHER_GROUPS, look),
      line(choice, own, `the threshold of group ${choice.nameOf(choice.unit)}`, INK, look),
    ];
  }

  move(choice) {
    this.chart.move(choice);
  }
}
