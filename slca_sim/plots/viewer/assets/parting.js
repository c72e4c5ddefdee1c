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
    const index = byId("tolerance").selectedIndex;
    const beyond = parting.beyond[index];
    setText("peak", this.peakSentence(parting));
    setText("beyond", this.beyondSentence(choice, beyond));
    setText("dispute", this.disputeSentence(choice, parting));
    this.offer(choice, "go-beyond", beyond);
    this.offer(choice, "go-dispute", parting.dispute);

    const distance = line(choice, parting.distance.column(), "distance", COLOURS[0]);
    const tolerance = level(choice, page.tolerances[index], "tolerance", INK);
    this.chart.draw(choice, ...logarithmic([distance, tolerance], `relative distance in ${parting.variable}`));
  }

  peakSentence({ variable, compared, peak: largest }) {
    if (compared === 0) return "At no time do both runs have values for this sample.";
    const times = compared < page.sharedTimes ? `the ${compared} times that both reached` : `all ${compared} times`;
    if (largest.at(0) === 0) return `In this sample, ${variable} is identical at ${times}.`;
    const distance = number(largest.at(0));
    return `In this sample, over ${times}, ${variable} differs by up to ${distance} of its greatest length.`;
  }

  beyondSentence(choice, moment) {
    if (!moment) return "never.";
    const leader = moment.unit >= 0 ? `, led by group ${choice.nameOf(moment.unit)}` : "";
    return `first at t = ${number(moment.t, 6)}${leader}.`;
  }

  disputeSentence(choice, { dispute, knowsActivity }) {
    if (!dispute) return knowsActivity ? "At these times, the same groups are active in both." : "";
    return `Group ${choice.nameOf(dispute.unit)} is the first active in only one run, at t = ${number(dispute.t, 6)}.`;
  }

  /** Let a button go to a moment, if there is one. */
  offer(choice, id, moment) {
    setShown(id, moment);
    if (!moment) return;
    const place = moment.unit >= 0 ? choice.placeOf(moment.unit) : choice.place;
    byId(id).onclick = () => choice.set({ row: moment.row, place });
  }

  move(choice) {
    if (!choice.data.parting) return;
    setText("distance-now", number(choice.data.parting.distance.at(choice.row)));
    this.chart.move(choice);
  }
}
