// Reads the arrays that packing.py writes.

const NOT_A_NUMBER = -(2 ** 31);
const INFINITE = 2 ** 31 - 1;

/** An array whose first axis is usually time. Values smaller than its `resolution` may be rounding. */
class Table {
  constructor(shape, values, resolution = 0) {
    this.resolution = resolution;
    this.shape = shape;
    this.values = values;
    this.width = shape.slice(1).reduce((product, size) => product * size, 1);
  }

  at(row, column = 0) {
    return this.values[row * this.width + column];
  }

  row(row) {
    return this.values.subarray(row * this.width, (row + 1) * this.width);
  }

  column(column = 0) {
    return range(this.shape[0]).map((row) => this.at(row, column));
  }

  /** One of its values, without the digits that are only rounding. */
  trusted(value) {
    const grain = 10 ** Math.ceil(Math.log10(this.resolution / 2));
    return grain ? grain * Math.round(value / grain) : value;
  }
}

function inflate(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

async function unpack(packed) {
  const buffer = await inflate(packed.bytes).arrayBuffer();
  if (packed.step === undefined) return new Table(packed.shape, new Float64Array(buffer));

  const integers = joinPlanes(new Uint8Array(buffer));
  const width = integers.length / packed.shape[0];
  for (let pass = 0; pass < packed.differences; pass++) {
    for (let index = width; index < integers.length; index++) integers[index] += integers[index - width];
  }
  const values = new Float64Array(integers.length);
  for (let index = 0; index < values.length; index++) values[index] = restore(integers[index], packed);
  return new Table(packed.shape, values, packed.unit * packed.step);
}

function joinPlanes(bytes) {
  const count = bytes.length / 4;
  const integers = new Int32Array(count);
  for (let index = 0; index < count; index++) {
    let bits = 0;
    for (let plane = 0; plane < 4; plane++) bits |= bytes[plane * count + index] << (8 * plane);
    integers[index] = (bits >>> 1) ^ -(bits & 1);
  }
  return integers;
}

function restore(integer, { unit, step }) {
  if (integer === NOT_A_NUMBER) return NaN;
  if (Math.abs(integer) === INFINITE) return integer * Infinity;
  return unit * Math.sinh(integer * step);
}

/** A copy of some data in which every packed array, however deep, is a `Table`. */
async function unpackAll(data) {
  if (data === null || typeof data !== "object") return data;
  if ("bytes" in data) return unpack(data);
  const values = await Promise.all(Object.values(data).map(unpackAll));
  return Array.isArray(data) ? values : Object.fromEntries(Object.keys(data).map((key, at) => [key, values[at]]));
}
