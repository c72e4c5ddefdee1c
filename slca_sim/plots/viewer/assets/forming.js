// The input, its reconstruction and the residual.

const WIDEST_SIDE_BY_SIDE = 2.5; // a picture's width over its height

class FormingPanel {
  draw(choice) {
    const { input, reconstruction } = choice.track;
    setShown("forming", input);
    if (!input) return;
    setShown("reconstruction-figure", reconstruction);
    setShown("residual-figure", reconstruction);
    const picture = pictureAt(input, 0);
    byId("pictures").classList.toggle("stacked", picture.width > WIDEST_SIDE_BY_SIDE * picture.height);
    setText("picture-key", this.sentences(choice, picture).join(" "));
  }

  *sentences({ track, facts }, picture) {
    const isNearlyZero = (limit) => Math.abs(limit) < 1e-5 * this.reach(track);
    const [low, high] = track.limits.map((limit) => number(isNearlyZero(limit) ? 0 : limit));
    const reach = number(this.reach(track));
    if (facts.number > 0) yield "The input comes from the amplitudes of the layer below.";
    yield isCurves(picture) ? `The scale runs from ${low} to ${high}.` : `Black is ${low} and white is ${high}.`;
    if (!track.reconstruction) yield "The code was not recorded, so there is no reconstruction.";
    else if (isCurves(picture) || picture.channels > 1) yield `The residual's scale is ±${reach}.`;
    else yield `The residual is red at +${reach} and blue at −${reach}.`;
    if (facts.masked) yield `What the mask hides is ${isCurves(picture) ? "a gap" : "pale blue"}.`;
    if (track.shrunkBy > 1) yield `Thinned: shrunk ${track.shrunkBy} times, by averaging.`;
  }

  /** The end of the residual's scale, on which it has the same contrast as the input. */
  reach({ limits: [low, high] }) {
    return (high - low) / 2;
  }

  move({ track, facts, row }) {
    if (!track.input) return;
    const blank = facts.masked ? RGB.unknown : undefined;
    const given = pictureAt(track.input, row);
    setText("residual-now", number(track.residualLength?.at(row)));
    this.paint("input", given, track.limits, plainShade(track.limits), blank);
    if (!track.reconstruction) return;
    const made = pictureAt(track.reconstruction, row);
    const residual = { ...given, values: given.values.map((value, index) => value - made.values[index]) };
    const reach = this.reach(track);
    this.paint("reconstruction", made, track.limits, plainShade(track.limits));
    this.paint("residual", residual, [-reach, reach], signedShade(reach), blank);
  }

  paint(id, picture, limits, shade, blank) {
    if (isCurves(picture)) paintCurves(byId(id), [{ picture }], limits);
    else paintPixels(byId(id), picture, shade, blank);
  }
}
