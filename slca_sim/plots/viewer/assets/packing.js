// Reads the arrays that packing.py writes.

const NOT_A_NUMBER = -(2 ** 31);
const INFINITE = 2 ** 31 - 1;

/**
 * An array whose first axis is usually time. Values smaller than its `resolution` may be rounding.
 * A page shows few of its values at once, so `restore` turns what is `stored` into a value only when it is read.
 */
class Table {
  #stored;
  #restore;
  #values;

  constructor(shape, stored, restore = (value) => value, resolution = 0) {
    this.resolution = resolution;
    this.shape = shape;
    this.width = shape.slice(1).reduce((product, size) => product * size, 1);
    this.#stored = stored;
    this.#restore = restore;
  }

  get values() {
    this.#values ??= new Float64Array(this.#stored).map(this.#restore);
    return this.#values;
  }

  at(row, column = 0) {
    return this.#restore(this.#stored[row * this.width + column]);
  }

  row(row) {
    return new Float64Array(this.#stored.subarray(row * this.width, (row + 1) * this.width)).map(this.#restore);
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
  for (let pass = 0; pass < packed.differences; pass++) accumulate(integers, integers.length / packed.shape[0]);
  return new Table(packed.shape, integers, (integer) => restore(integer, packed), packed.unit * packed.step);
}

function accumulate(integers, width) {
  for (let index = width; index < integers.length; index++) integers[index] += integers[index - width];
}

function joinPlanes(bytes) {
  const count = bytes.length / 4;
  const integers = new Int32Array(count);
  for (let index = 0; index < count; index++) {
    const low = bytes[index] | (bytes[count + index] << 8);
    const bits = low | (bytes[2 * count + index] << 16) | (bytes[3 * count + index] << 24);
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
