// What the reader has chosen to see, and the data for it.
//
// A "unit" is one group at one position, numbered as in the layer's flat state. The page keeps some units of each
// sample, strongest first, and a "place" is an index among those. A "track" is described in tracks.py.

class Choice {
  sample = 0;
  layer = 0;
  run = 0;
  place = 0;
  logTime = false;
  #unpackedKey;
  #queue = Promise.resolve();
  #waiting = 0;

  /** Each of `panels` has `draw(choice)`, and `move(choice)` for when only the time has changed. */
  constructor(t, panels) {
    this.t = t;
    this.row = t.length - 1;
    this.panels = panels;
  }

  /** Changes take effect in order, though unpacking takes a while. */
  set(changes) {
    this.#waiting += 1;
    setBusy(true);
    const applied = this.#queue.then(() => this.#apply(changes));
    this.#queue = applied.catch(reportError).then(() => setBusy(--this.#waiting > 0));
    return applied;
  }

  async #apply(changes) {
    Object.assign(this, changes);
    if (Object.keys(changes).join() !== "row") {
      await this.#unpack();
      for (const panel of this.panels) panel.draw(this);
    }
    for (const panel of this.panels) panel.move(this);
  }

  async #unpack() {
    const key = `${this.sample} ${this.layer}`;
    if (key !== this.#unpackedKey) {
      this.data = await unpackAll(page.samples[this.sample].layers[this.layer]);
      this.#unpackedKey = key;
      this.place = 0;
    }
    const places = [this.place, ...this.rivals.map((rival) => rival.place)].filter((place) => place >= 0);
    const stacks = await Promise.all(places.map((place) => unpack(page.atoms[this.track.atoms[place]])));
    this.atoms = new Map(places.map((place, index) => [place, stacks[index]]));
  }

  get facts() {
    return page.layers[this.layer][this.run];
  }

  get track() {
    return this.data.tracks[this.run];
  }

  get otherTrack() {
    return this.data.tracks[1 - this.run];
  }

  get unit() {
    return this.data.units[this.place];
  }

  /** Of the chosen group, strongest first. One that the page has not kept has a place of −1. */
  get rivals() {
    const units = Array.from(this.track.rivals?.row(this.place) ?? []).filter((unit) => unit >= 0);
    return units.map((unit) => ({ unit, place: this.placeOf(unit) }));
  }

  get strengthName() {
    return this.facts.nonnegative ? "‖max(u, 0)‖" : "‖u‖";
  }

  /** A chart keeps its zoom for as long as this stays the same. */
  get zoomKey() {
    return `${this.#unpackedKey} ${this.logTime}`;
  }

  placeOf(unit) {
    return this.data.units.indexOf(unit);
  }

  /** The position is [], [place along a signal] or [row, col]. */
  locate(unit) {
    const { grid, sizes } = this.facts;
    const flat = Math.floor(unit / sizes.length);
    const position = grid.length === 2 ? [Math.floor(flat / grid[1]), flat % grid[1]] : grid.map(() => flat);
    return { group: unit % sizes.length, position };
  }

  nameOf(unit) {
    const { group, position } = this.locate(unit);
    if (position.length === 0) return String(group);
    return `${group} at ${position.length === 1 ? position[0] : `(${position.join(", ")})`}`;
  }

  /** Black for the chosen group, a colour for each of its rivals, and otherwise `usual`. */
  strokes(usual) {
    const strokes = this.data.units.map(() => usual);
    this.rivals.forEach(({ place }, rank) => {
      if (place >= 0) strokes[place] = colour(rank);
    });
    strokes[this.place] = CHOSEN;
    return strokes;
  }

  rowNearest(time) {
    const distances = this.t.map((kept) => Math.abs(kept - time));
    return distances.indexOf(Math.min(...distances));
  }
}
