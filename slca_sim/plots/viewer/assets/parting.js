// Where two runs part.

class PartingPanel {
  chart = new TimeChart("distance-chart");

  constructor() {
    const names = page.tolerances.map((tolerance) => (tolerance ? tolerance.toExponential() : "0"));
    setOptions("tolerance", names, page.tolerances.indexOf(1e-3));
  }

  draw(choice) {
    const { parting } = choice.data;
    setShown("parting", parting);
    if (!parting) return;
    byId("tolerance").onchange = () => choice.set({});
    const level = byId("tolerance").selectedIndex;
    setText("peak", this.peakSentence(parting));
    this.tell(choice, "beyond", parting.beyond[level], "first at", "never.");
    const undisputed = parting.knowsActivity ? "The same groups are active in both throughout." : "";
    this.tell(choice, "dispute", parting.dispute, "A group is first active in one run only at", undisputed);

    const traces = [line(choice, parting.distance.column(), "distance", COLOURS[0])];
    const tolerance = page.tolerances[level];
    if (tolerance) traces.push(line(choice, choice.t.map(() => tolerance), "tolerance", INK, { width: 1, dash: "dash" }));
    const type = parting.peak.at(0) > 0 ? "log" : "linear";
    this.chart.draw(choice, traces, { yaxis: axis(`relative distance in ${parting.variable}`, { type }) });
  }

  peakSentence({ variable, compared, peak: largest }) {
    if (compared === 0) return "At no time do both runs have values for this sample.";
    const times = compared < page.sharedTimes ? `the ${compared} times at which both have values` : `all ${compared} times`;
    if (largest.at(0) === 0) return `In this sample, ${variable} is identical at ${times}.`;
    return `In this sample, over ${times}, ${variable} differs by up to ${number(largest.at(0))} of its greatest length.`;
  }

  /** Describe a moment, and let its button go there. */
  tell(choice, id, moment, opening, otherwise) {
    setShown(`go-${id}`, moment);
    if (!moment) return setText(id, otherwise);
    const hasUnit = moment.unit >= 0;
    setText(id, `${opening} t = ${number(moment.t, 6)}${hasUnit ? `, led by group ${choice.nameOf(moment.unit)}` : ""}.`);
    const place = hasUnit ? choice.placeOf(moment.unit) : choice.place;
    byId(`go-${id}`).onclick = () => choice.set({ row: moment.row, place });
  }

  move(choice) {
    if (!choice.data.parting) return;
    setText("distance-now", number(choice.data.parting.distance.at(choice.row)));
    this.chart.move(choice);
  }
}
