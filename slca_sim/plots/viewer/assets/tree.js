// A parse tree's pictures. Pointing at a capsule, or giving it the focus, lights up its pixels.

const GHOST_BRIGHTNESS = 0.25;
const ADDED = [255, 138, 61];
const TAKEN = [61, 180, 255];
const THUMBNAIL_CURVES = { width: 192, height: 84 };
const SPOTLIGHT_CURVES = { width: 720, height: 360 };

class Spotlight {
  constructor(image, capsules) {
    this.image = pictureAt(image, 0);
    this.capsules = capsules;
    this.rows = new Map([...document.querySelectorAll(".capsule")].map((row) => [Number(row.dataset.id), row]));
  }

  /** The image alone, or a capsule over a ghost of it. */
  paint(canvas, capsule, curveSize) {
    const drawn = capsule && pictureAt(capsule.picture, 0);
    if (isCurves(this.image)) {
      const reach = peak([...page.limits, peak(drawn?.values ?? [])]);
      const curves = [{ picture: this.image, stroke: drawn ? FAINT : INK }];
      if (drawn) curves.push({ picture: drawn, stroke: `rgb(${ADDED})` });
      return paintCurves(canvas, curves, [-reach, reach], curveSize);
    }
    const plain = plainShade(page.limits);
    if (!drawn) return paintPixels(canvas, this.image, plain, RGB.unknown);

    const largest = peak(drawn.values) || 1;
    const glow = (pixel, index) => {
      const beneath = this.image.values.subarray(index * pixel.length, (index + 1) * pixel.length);
      const ghost = mixed(RGB.black, beneath.some(Number.isNaN) ? RGB.unknown : plain(beneath), GHOST_BRIGHTNESS);
      const strongest = pixel.reduce((one, other) => (Math.abs(other) > Math.abs(one) ? other : one));
      return mixed(ghost, strongest > 0 ? ADDED : TAKEN, Math.abs(strongest) / largest);
    };
    paintPixels(canvas, drawn, glow);
  }

  light(id) {
    const capsule = this.capsules[id];
    this.paint(byId("image"), capsule, SPOTLIGHT_CURVES);
    const theta = capsule.theta.map((value) => value.toFixed(2)).join(", ");
    const parents = capsule.parents.map(({ name, share }) => `${name} (${percent(share)})`);
    setText("lit-name", capsule.name);
    setText("lit-amounts", `σ = ${number(capsule.sigma)}, θ = (${theta}). It draws ${percent(capsule.weight)}.`);
    setText("lit-parents", parents.length ? `Explained most by ${parents.join("; ")}.` : "");
    for (const [other, row] of this.rows) {
      row.classList.toggle("lit", other === id);
      row.classList.toggle("parent", capsule.parents.some((parent) => parent.id === other));
    }
  }
}

function setAllOpen(isOpen) {
  for (const branch of document.querySelectorAll("#tree details")) branch.open = isOpen;
}

await start(async () => {
  const spotlight = new Spotlight(await unpack(page.image), await unpackAll(page.capsules));
  spotlight.paint(byId("image"), undefined, SPOTLIGHT_CURVES);
  // A thumbnail is painted once it comes into sight, since most are folded away.
  const inSight = new IntersectionObserver((entries) => {
    for (const { target: row } of entries.filter((entry) => entry.isIntersecting)) {
      spotlight.paint(row.querySelector("canvas"), spotlight.capsules[row.dataset.id], THUMBNAIL_CURVES);
      inSight.unobserve(row);
    }
  });
  for (const [id, row] of spotlight.rows) {
    inSight.observe(row);
    row.addEventListener("pointerenter", () => spotlight.light(id));
    row.addEventListener("focus", () => spotlight.light(id));
  }
  byId("unfold").onclick = () => setAllOpen(true);
  byId("fold").onclick = () => setAllOpen(false);
});
