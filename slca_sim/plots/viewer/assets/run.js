// The controls of a run's page, and its start.

const PLAYING_MILLISECONDS = 10_000; // for a whole run
const SLOWEST_ROW_MILLISECONDS = 400;

class Controls {
  isPlaying = false;

  listen(choice) {
    const menus = {
      sample: page.samples.map((sample) => sample.name),
      layer: page.layers.map(([facts]) => `layer ${facts.number}`),
      run: page.layers[0].map((_, run) => `run ${"AB"[run]}`),
    };
    for (const [id, names] of Object.entries(menus)) {
      setOptions(id, names, 0);
      setShown(id, names.length > 1 || id === "sample");
      byId(id).onchange = ({ target }) => choice.set({ [id]: target.selectedIndex });
    }
    byId("group").onchange = ({ target }) => choice.set({ place: target.selectedIndex });
    byId("log-time").checked = false; // a browser may restore it on reloading
    byId("log-time").onchange = ({ target }) => choice.set({ logTime: target.checked });
    byId("play").onclick = () => this.toggle(choice);

    const slider = byId("time");
    slider.max = choice.t.length - 1;
    slider.oninput = () => {
      this.setPlaying(false);
      choice.set({ row: slider.valueAsNumber });
    };
    slider.onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      this.toggle(choice);
    };
  }

  toggle(choice) {
    this.setPlaying(!this.isPlaying);
    if (this.isPlaying) this.play(choice);
  }

  setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    setText("play", isPlaying ? "Pause" : "Play");
  }

  /** By the clock, so that a slow machine skips rows and does not lag. */
  async play(choice) {
    const last = choice.t.length - 1;
    const first = choice.row < last ? choice.row : 0;
    const pace = Math.min(SLOWEST_ROW_MILLISECONDS, PLAYING_MILLISECONDS / choice.t.length);
    const began = performance.now();
    this.began = began;
    while (this.isPlaying && this.began === began) {
      const row = Math.min(last, first + Math.floor((performance.now() - began) / pace));
      if (row !== choice.row) await choice.set({ row });
      if (row === last) this.setPlaying(false);
      await new Promise(requestAnimationFrame);
    }
  }

  draw(choice) {
    setText("layer-description", choice.facts.description);
    if (this.units !== choice.data.units) {
      this.units = choice.data.units;
      setOptions("group", this.units.map((unit) => choice.nameOf(unit)), choice.place);
    }
    byId("group").selectedIndex = choice.place;
  }

  move({ t, row }) {
    const time = number(t[row], 6);
    setText("t-now", time);
    byId("time").value = row;
    byId("time").setAttribute("aria-valuetext", `t = ${time}`);
  }
}

await start(async () => {
  const [t] = await Promise.all([unpack(page.t), loadPlotly()]);
  const controls = new Controls();
  const panels = [
    controls,
    new PartingPanel(),
    new FormingPanel(),
    new AmplitudePanel(),
    new PotentialPanel(),
    new SpikePanel(),
    new EnergyPanel(),
    new GapPanel(),
    new GroupPanel(),
    new RivalPanel(),
  ];
  const choice = new Choice(t.column(), panels);
  controls.listen(choice);
  await choice.set({});
});
