// The length of each group's u over time, against the threshold.

const UNSEEN_BEND = 5e-4; // of the chart's height
const LONGEST_STRAIGHT = 0.03; // of its width

class PotentialPanel {
  chart = new TimeChart("potential-chart");

  draw(choice) {
    const { track, facts, place } = choice;
    setShown("potentials", track.strength);
    if (!track.strength) return;
    const mark = facts.hasSilentZone ? "the threshold" : "λ; this threshold has no silent zone";
    setText("potentials-title", `${facts.potentialsTitle}, against ${mark}`);

    const name = `group ${choice.nameOf(choice.unit)}`;
    const traces = [
      this.everyGroup(choice),
      ...this.rivalLines(choice),
      ...linesOfRuns(choice, (one) => one.strength?.column(place), name, CHOSEN, { width: 2.5 }),
      ...this.thresholdLines(choice),
    ];
    this.chart.draw(choice, traces, { yaxis: axis(choice.strengthName, { rangemode: "tozero" }) });
  }

  /** As one broken line, which is far quicker to draw than one a group. */
  everyGroup(choice) {
    const { strength } = choice.track;
    const tolerance = UNSEEN_BEND * peak(strength.values);
    const trace = { ...line(choice, [], "group %{text}", FAINT, { width: 0.7 }), x: [], text: [], customdata: [] };
    choice.data.units.forEach((unit, place) => {
      const values = strength.column(place);
      const name = choice.nameOf(unit);
      for (const row of [...this.corners(choice.t, values, tolerance), undefined]) {
        trace.x.push(choice.t[row]);
        trace.y.push(values[row]);
        trace.text.push(name);
        trace.customdata.push(place);
      }
    });
    return trace;
  }

  /** The rows that a curve needs: those where it bends, and enough between them to click on. */
  *corners(t, values, tolerance) {
    let last = 0;
    yield last;
    for (let row = 1; row < t.length; row++) {
      const slope = (values[row + 1] - values[last]) / (t[row + 1] - t[last]);
      const isStraight = Math.abs(values[last] + slope * (t[row] - t[last]) - values[row]) <= tolerance;
      if (isStraight && t[row + 1] - t[last] <= LONGEST_STRAIGHT * (t.at(-1) - t[0])) continue;
      last = row;
      yield row;
    }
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
    if (own.every((value, row) => Math.abs(value - shared[row]) <= 1e-4 * shared[row])) {
      return [line(choice, shared, "threshold", INK, look)];
    }
    return [
      line(choice, shared, "the layer's threshold", MUTED, look),
      line(choice, own, `the threshold of group ${choice.nameOf(choice.unit)}`, INK, look),
    ];
  }

  move(choice) {
    this.chart.move(choice);
  }
}
