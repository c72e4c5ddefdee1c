// The groups that inhibit the chosen one.

const MOST_ATOMS_IN_A_ROW = 4;
const RIVAL_CURVE_CANVAS = { width: 64, height: 44 };

class RivalPanel {
  chart = new TimeChart("rival-chart");

  draw(choice) {
    const { track, place, rivals } = choice;
    setShown("rivals", track.rivals);
    if (!track.rivals) return;
    const meaning = rivals.length
      ? "Rival j inhibits by θ·W aⱼ, and they are ranked by its mean. The grey line is all groups together."
      : "No other group inhibits this one, on average.";
    setText("rival-key", `${meaning} ${choice.facts.rivalsCaveat}`);

    this.curves = rivals.map((_, rank) => track.inhibition.column(place * track.inhibition.shape[2] + rank));
    const traces = rivals.map(({ unit }, rank) =>
      line(choice, this.curves[rank], `group ${choice.nameOf(unit)}`, colour(rank)),
    );
    const together = line(choice, track.totalInhibition.column(place), "all groups together", MUTED);
    this.chart.draw(choice, [together, ...traces], { yaxis: axis("inhibition") });
    this.fillTable(choice);
  }

  fillTable(choice) {
    const table = byId("rival-table");
    const hadFocus = table.contains(document.activeElement);
    const head = element("tr", ...["group", "atoms", "σ", "inhibition"].map((name) => element("th", name)));
    this.rows = choice.rivals.map((rival, rank) => this.tableRow(choice, rival, rank));
    table.replaceChildren(...(this.rows.length ? [head, ...this.rows] : []));
    if (hadFocus) (table.querySelector("button:enabled") ?? byId("group")).focus({ preventScroll: true });
  }

  tableRow(choice, { unit, place }, rank) {
    const isKept = place >= 0;
    const button = element("button", choice.nameOf(unit));
    button.disabled = !isKept;
    button.title = isKept ? "Choose this group" : "Thinning left this group out";
    button.onclick = () => choice.set({ place });
    const name = element("td", button);
    name.style.borderColor = colour(rank);
    const atoms = isKept ? atomCanvases(choice, place, RIVAL_CURVE_CANVAS).slice(0, MOST_ATOMS_IN_A_ROW) : [];
    return element("tr", name, element("td", ...atoms), element("td"), element("td"));
  }

  move(choice) {
    const { track, row } = choice;
    if (!track.rivals) return;
    const total = track.totalInhibition;
    setText("inhibition-now", number(total.trusted(total.at(row, choice.place))));
    choice.rivals.forEach(({ place }, rank) => {
      const [, , sigma, inhibition] = this.rows[rank].cells;
      sigma.textContent = number(place < 0 ? NaN : track.sigma.at(row, place));
      inhibition.textContent = number(track.inhibition.trusted(this.curves[rank][row]));
    });
    this.chart.move(choice);
  }
}
