// Label images: unpacking them, painting them and naming their colours. `classes` has a name and a colour by id.

import { html, swatch } from "dom";

// The reverse of `packed_labels` in pictures.py.
export async function unpack({ width, height, data }) {
  const packed = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let i = width; i < bytes.length; i++) bytes[i] ^= bytes[i - width];
  const count = width * height;
  const ids = new Uint16Array(count);
  for (let i = 0; i < count; i++) ids[i] = bytes[i] | (bytes[count + i] << 8);
  return { width, height, ids, given: bytes.subarray(2 * count) };
}

// Paints either the given pixels or the guessed ones.
export function paint(canvas, { width, height, ids, given }, classes, isGiven) {
  const colors = new Uint32Array(65536);
  const channels = new Uint8Array(colors.buffer);
  for (const [id, { color }] of Object.entries(classes)) {
    channels.set([1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16)).concat(255), 4 * id);
  }
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < ids.length; i++) if (given[i] === +isGiven) pixels[i] = colors[ids[i]];
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

// x and y are shares of the width and the height.
export function labelAt({ width, height, ids, given }, x, y) {
  if (!(x >= 0 && x < 1 && y >= 0 && y < 1)) return null;
  const index = Math.floor(y * height) * width + Math.floor(x * width);
  return { id: ids[index], given: given[index] === 1 };
}

// Every class in the picture, from the largest.
export function legend({ ids }, classes) {
  const pixels = new Uint32Array(65536);
  for (const id of ids) pixels[id]++;
  const shown = Object.keys(classes).filter((id) => pixels[id] && classes[id].name);
  return shown.sort((a, b) => pixels[b] - pixels[a]).map((id) => html("li", {}, swatch(classes[id].color), classes[id].name));
}
