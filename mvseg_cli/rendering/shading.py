"""Colour, depth and labels from the triangle that each pixel sees, one run of equal triangles at a time."""

import numpy as np

from mvseg_cli.rendering import textures as tx
from mvseg_cli.rendering.visibility import Surfaces, Vector, along_row, blend, cross, dot
from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel


@kernel
def depth_millimetres(inverse_z: np.ndarray) -> np.ndarray:
    """Depth past the range of uint16 becomes 0, as for none."""
    depth = np.empty(inverse_z.shape, np.uint16)
    source, result = inverse_z.ravel(), depth.ravel()
    for i in range(len(source)):
        z = np.float32(1000) / source[i] + np.float32(0.5)
        result[i] = np.int32(z if (z > np.float32(0)) & (z < np.float32(65535)) else np.float32(0))
    return depth


@inlined
def _point(vertices: np.ndarray, index: int) -> Vector:
    return np.float64(vertices[index, 0]), np.float64(vertices[index, 1]), np.float64(vertices[index, 2])


@inlined
def _on_screen(m: np.ndarray, point: Vector) -> Vector:
    return (
        dot((m[0, 0], m[0, 1], m[0, 2]), point) + m[0, 3],
        dot((m[1, 0], m[1, 1], m[1, 2]), point) + m[1, 3],
        dot((m[2, 0], m[2, 1], m[2, 2]), point) + m[2, 3],
    )


@inlined
def _daylight(a: Vector, b: Vector, c: Vector, front: bool) -> float:
    """Brightness from the direction that the seen side faces, and so the same from every view."""
    normal = cross((b[0] - a[0], b[1] - a[1], b[2] - a[2]), (c[0] - a[0], c[1] - a[1], c[2] - a[2]))
    scale = (1.0 if front else -1.0) / (np.sqrt(dot(normal, normal)) + 1e-300)
    return 0.76 + scale * dot(normal, (0.13, 0.12, 0.07)) + 0.05 * abs(scale * normal[1])


@inlined
def _packed(red: lanes.Lanes, green: lanes.Lanes, blue: lanes.Lanes) -> lanes.Lanes:
    return _byte(red) | _byte(green) << 8 | _byte(blue) << 16


@inlined
def _byte(value: lanes.Lanes) -> lanes.Lanes:
    return lanes.convert(lanes.where(value > 0, lanes.where(value < 255, value + 0.5, 255), 0), np.int32)


@inlined
def _channel(texels: lanes.Lanes, shift: int) -> lanes.Lanes:
    return lanes.convert(texels >> shift & 255, np.float32) * (1 / 255)


@inlined
def _detail(u_of: Vector, v_of: Vector, total: Vector, pixel: Vector, level: tx.Level) -> int:
    """log2 of how many texels a pixel spans, in 256ths."""
    inverse = 1.0 / dot(total, pixel)
    u, v, across, down = dot(u_of, pixel) * inverse, dot(v_of, pixel) * inverse, level[1] * inverse, level[2] * inverse
    along_x = ((u_of[0] - u * total[0]) * across) ** 2 + ((v_of[0] - v * total[0]) * down) ** 2
    along_y = ((u_of[1] - u * total[1]) * across) ** 2 + ((v_of[1] - v * total[1]) * down) ** 2
    # A float's bits are its logarithm, near enough.
    return (int(np.float32(max(along_x, along_y)).view(np.int32)) - 0x3F800000) >> 16


@kernel
def shade(
    surfaces: Surfaces, pool: tx.TexturePool, labels: np.ndarray, m: np.ndarray, lit: bool, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """RGB, and one flat, padded image for each column of `labels` (triangles, layers).

    A run's last lanes spill past its end, where the next run then writes over them.
    """
    height, width = seen.shape
    color = np.empty((height, width, 3), np.uint8)
    layers = np.empty((labels.shape[1], height * width + lanes.WIDTH), np.uint16)
    rgb, flat_layers, flat_seen = color.ravel(), layers.ravel(), seen.ravel()
    # One row's colours, packed as texels are.
    line = np.empty(width + lanes.WIDTH, np.int32)
    for row in range(height):
        stop, origin = 0, row * width
        while stop < width:
            start, triangle = stop, flat_seen[np.uint64(origin + stop)]
            stop = _end_of_run(flat_seen, origin, start, width, triangle)
            for layer in range(labels.shape[1]):
                label = labels[triangle, layer] if triangle >= 0 else np.uint16(0)
                for span in range(start, stop, lanes.WIDTH):
                    lanes.store(flat_layers, layer * layers.shape[1] + origin + span, label)
            if triangle >= 0:
                _shade_run(surfaces, pool, m, lit, triangle, row, start, stop, line)
            else:
                for span in range(start, stop, lanes.WIDTH):
                    lanes.store(line, span, 0)
        out = rgb[3 * origin :]
        for column in range(width):
            packed = line[column]
            out[3 * column], out[3 * column + 1], out[3 * column + 2] = packed, packed >> 8, packed >> 16
    return color, layers


@inlined
def _end_of_run(flat_seen: np.ndarray, origin: int, start: int, width: int, triangle: int) -> int:
    stop, others = start, 0
    while not others and stop < width:
        others = lanes.bits(lanes.load(flat_seen, origin + stop) != triangle)
        stop = min(width, stop + lanes.lowest_bit(others | 1 << lanes.WIDTH))
    return stop


@inlined
def _shade_run(
    surfaces: Surfaces,
    pool: tx.TexturePool,
    m: np.ndarray,
    lit: bool,
    triangle: int,
    row: int,
    start: int,
    stop: int,
    line: np.ndarray,
) -> None:
    vertices, triangles, colors, uv, material_of, material_color, material_texture, _, _ = surfaces
    i0, i1, i2 = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
    a, b, c = _point(vertices, i0), _point(vertices, i1), _point(vertices, i2)
    p0, p1, p2 = _on_screen(m, a), _on_screen(m, b), _on_screen(m, c)
    edges = cross(p1, p2), cross(p2, p0), cross(p0, p1)
    light = _daylight(a, b, c, dot(p0, edges[0]) < 0) if lit else 1.0
    tint, texture = _point(material_color, material_of[triangle]), material_texture[material_of[triangle]]
    tint = light * tint[0], light * tint[1], light * tint[2]
    offsets = lanes.counting(np.float32)
    red, green, blue = 0 * offsets + 255 * tint[0], 0 * offsets + 255 * tint[1], 0 * offsets + 255 * tint[2]
    if texture < 0 and len(colors) == 0:
        flat = _packed(red, green, blue)
        for span in range(start, stop, lanes.WIDTH):
            lanes.store(line, span, flat)
        return

    # A value at a pixel is its function there, divided by `total`.
    total = red_of = green_of = blue_of = u_of = v_of = blend(edges, 1.0, 1.0, 1.0)
    if len(colors):
        c0, c1, c2 = _point(colors, i0), _point(colors, i1), _point(colors, i2)
        red_of = blend(edges, c0[0], c1[0], c2[0])
        green_of = blend(edges, c0[1], c1[1], c2[1])
        blue_of = blend(edges, c0[2], c1[2], c2[2])
    if texture >= 0:
        u_of = blend(edges, uv[i0, 0], uv[i1, 0], uv[i2, 0])
        v_of = blend(edges, uv[i0, 1], uv[i1, 1], uv[i2, 1])
    for span in range(start, stop, lanes.WIDTH):
        inverse = 1 / along_row(total, span, row, offsets)
        if len(colors):
            red = along_row(red_of, span, row, offsets) * inverse * tint[0]
            green = along_row(green_of, span, row, offsets) * inverse * tint[1]
            blue = along_row(blue_of, span, row, offsets) * inverse * tint[2]
        if texture < 0:
            lanes.store(line, span, _packed(red, green, blue))
            continue
        u, v = along_row(u_of, span, row, offsets) * inverse, along_row(v_of, span, row, offsets) * inverse
        middle = (span + min(span + lanes.WIDTH, stop) - 1) / 2, np.float64(row), 1.0
        texel = _sample(pool, texture, u, v, (u_of, v_of, total), middle)
        lanes.store(
            line, span, _packed(red * _channel(texel, 0), green * _channel(texel, 8), blue * _channel(texel, 16))
        )


@inlined
def _sample(
    pool: tx.TexturePool,
    texture: int,
    u: lanes.Lanes,
    v: lanes.Lanes,
    functions: tuple[Vector, Vector, Vector],
    middle: Vector,
) -> lanes.Lanes:
    """A texture's colours, from the mipmap level that suits the `middle` pixel."""
    texels, levels, textures = pool
    base, level_count, wrap_u, wrap_v, filtered = tx.describe(textures, texture)
    u, v = tx.wrap(u, wrap_u), tx.wrap(v, wrap_v)
    if not filtered:
        return tx.nearest(texels, tx.level_of(levels, base), u, v)
    u_of, v_of, total = functions
    detail = _detail(u_of, v_of, total, middle, tx.level_of(levels, base))
    # Two levels are blended only in the middle half of the way between them.
    level, part = divmod(min(max(detail, 0), (level_count - 1) * 256) + 64, 256)
    texel = tx.bilinear(texels, tx.level_of(levels, base + level), u, v, wrap_u, wrap_v)
    if part > 128:
        coarse = tx.bilinear(texels, tx.level_of(levels, base + level + 1), u, v, wrap_u, wrap_v)
        texel = tx.mix(texel, coarse, 2 * (part - 128))
    return texel
