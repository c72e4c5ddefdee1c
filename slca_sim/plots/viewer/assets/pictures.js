// Paints the stacks of stacks.py. A picture is one row of a stack: { values, height, width, channels }.

// Okabe and Ito's palette, as in the package's figures.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"];
const FAINT = "#C8C8C8";
const MUTED = "#9AA0A6";
const INK = "#222222";
const RGB = {
  black: [0, 0, 0],
  white: [255, 255, 255],
  faint: [225, 225, 225],
  unknown: [143, 199, 234],
  positive: [178, 24, 43],
  negative: [33, 102, 172],
};
const CURVE_CANVAS = { width: 720, height: 130 };

const colour = (index) => COLOURS[index % COLOURS.length];
const isCurves = (picture) => picture.height === 1;
const clipped = (share) => Math.min(1, Math.max(0, share));
const mixed = (from, to, share) => from.map((level, index) => level + clipped(share) * (to[index] - level));

function pictureAt(stack, row) {
  const [, height, width, channels] = stack.shape;
  return { values: stack.row(row), height, width, channels };
}

/** From a pixel's channels to its colour: grey between the limits, or in three channels the colour itself. */
function plainShade([low, high]) {
  return (pixel) => RGB.white.map((full, index) => full * clipped((pixel[index % pixel.length] - low) / (high - low)));
}

/** Red above zero and blue below. Three channels lie around a middle grey. */
function signedShade(limit) {
  const inColour = plainShade([-limit, limit]);
  return (pixel) => {
    if (pixel.length > 1) return inColour(pixel);
    return mixed(RGB.white, pixel[0] > 0 ? RGB.positive : RGB.negative, Math.abs(pixel[0]) / limit);
  };
}

/** `shade` takes a pixel's channels and its index. `blank` stands for NaN; left out, that is see-through. */
function paintPixels(canvas, { values, height, width, channels }, shade, blank) {
  const image = new ImageData(width, height);
  for (let index = 0; index < height * width; index++) {
    const pixel = values.subarray(index * channels, (index + 1) * channels);
    const rgb = pixel.some(Number.isNaN) ? blank : shade(pixel, index);
    if (rgb) image.data.set([...rgb, 255], 4 * index);
  }
  Object.assign(canvas, { width, height });
  canvas.classList.remove("curves");
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** Each of `curves` is { picture, stroke }, in order from the back. Without a stroke, each channel has its colour. */
function paintCurves(canvas, curves, [low, high], size = CURVE_CANVAS) {
  Object.assign(canvas, size);
  canvas.classList.add("curves");
  const pen = canvas.getContext("2d");
  pen.lineWidth = 2;
  for (const { picture, stroke } of curves) {
    for (const channel of range(picture.channels)) {
      pen.strokeStyle = stroke ?? colour(channel);
      pen.beginPath();
      let isBroken = true;
      for (const place of range(picture.width)) {
        const share = (picture.values[place * picture.channels + channel] - low) / (high - low);
        const x = (size.width * (place + 0.5)) / picture.width;
        const y = size.height * (0.95 - 0.9 * share);
        if (isBroken) pen.moveTo(x - 1, y); // so that a lone value shows too
        pen.lineTo(x, y);
        isBroken = !Number.isFinite(share);
      }
      pen.stroke();
    }
  }
}
