"""Colour, depth and labels from the triangle that each pixel sees, one run of equal triangles at a time."""

import numpy as np

from mvseg_cli.rendering import textures as tx
from mvseg_cli.rendering.visibility import Surfaces, Vector, blend, cross, dot
from mvseg_cli.support.compiled import inlined, kernel

# Mipmap levels are chosen afresh after this many pixels of a run.
_LEVEL_SPAN = 16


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
def _byte(value: float) -> int:
    return int(min(value + 0.5, 255.0) if value > 0 else 0.0)


@kernel
def shade(
    surfaces: Surfaces, pool: tx.TexturePool, labels: np.ndarray, m: np.ndarray, lit: bool, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """RGB, and one image for each column of `labels` (triangles, layers)."""
    height, width = seen.shape
    color, layers = np.empty((height, width, 3), np.uint8), np.empty((labels.shape[1], height, width), np.uint16)
    rgb, flat_layers, flat_seen = color.ravel(), layers.ravel(), seen.ravel()
    vertices, triangles, colors, uv, material_of, material_color, material_texture, _, _ = surfaces
    texels, levels, textures = pool
    for row in range(height):
        stop = 0
        while stop < width:
            start, origin = stop, row * width
            triangle = flat_seen[np.uint64(origin + start)]
            while stop < width and flat_seen[np.uint64(origin + stop)] == triangle:
                stop += 1
            for layer in range(labels.shape[1]):
                label, at = labels[triangle, layer] if triangle >= 0 else np.uint16(0), layer * height * width + origin
                for i in range(np.uint64(at + start), np.uint64(at + stop)):
                    flat_layers[i] = label
            if triangle < 0:
                for i in range(np.uint64(3 * (origin + start)), np.uint64(3 * (origin + stop))):
                    rgb[i] = 0
                continue

            i0, i1, i2, material = (
                triangles[triangle, 0],
                triangles[triangle, 1],
                triangles[triangle, 2],
                material_of[triangle],
            )
            a, b, c = _point(vertices, i0), _point(vertices, i1), _point(vertices, i2)
            p0, p1, p2 = _on_screen(m, a), _on_screen(m, b), _on_screen(m, c)
            edges = cross(p1, p2), cross(p2, p0), cross(p0, p1)
            light = _daylight(a, b, c, dot(p0, edges[0]) < 0) if lit else 1.0
            tint = (
                light * material_color[material, 0],
                light * material_color[material, 1],
                light * material_color[material, 2],
            )
            texture = material_texture[material]
            if texture < 0 and len(colors) == 0:
                red, green, blue = _byte(255 * tint[0]), _byte(255 * tint[1]), _byte(255 * tint[2])
                for i in range(np.uint64(origin + start), np.uint64(origin + stop)):
                    at3 = np.uint64(3) * i
                    rgb[at3], rgb[at3 + np.uint64(1)], rgb[at3 + np.uint64(2)] = red, green, blue
                continue

            total = blend(edges, 1.0, 1.0, 1.0)
            red_of = green_of = blue_of = blend(edges, 255.0, 255.0, 255.0)
            if len(colors):
                red_of = blend(edges, np.float64(colors[i0, 0]), np.float64(colors[i1, 0]), np.float64(colors[i2, 0]))
                green_of = blend(edges, np.float64(colors[i0, 1]), np.float64(colors[i1, 1]), np.float64(colors[i2, 1]))
                blue_of = blend(edges, np.float64(colors[i0, 2]), np.float64(colors[i1, 2]), np.float64(colors[i2, 2]))
            if texture < 0:
                for column in range(start, stop):
                    pixel, at3 = (np.float64(column), np.float64(row), 1.0), np.uint64(3 * (origin + column))
                    inverse = 1.0 / dot(total, pixel)
                    rgb[at3] = _byte(dot(red_of, pixel) * inverse * tint[0])
                    rgb[at3 + np.uint64(1)] = _byte(dot(green_of, pixel) * inverse * tint[1])
                    rgb[at3 + np.uint64(2)] = _byte(dot(blue_of, pixel) * inverse * tint[2])
                continue

            u_of, v_of = blend(edges, uv[i0, 0], uv[i1, 0], uv[i2, 0]), blend(edges, uv[i0, 1], uv[i1, 1], uv[i2, 1])
            base, wrap_u, wrap_v = (
                textures[texture, tx.FIRST_LEVEL],
                textures[texture, tx.WRAP_U],
                textures[texture, tx.WRAP_V],
            )
            filtered = textures[texture, tx.FILTERED]
            for span in range(start, stop, _LEVEL_SPAN):
                end = min(span + _LEVEL_SPAN, stop)
                pixel = (span + end - 1) / 2, np.float64(row), 1.0
                inverse = 1.0 / dot(total, pixel)
                u, v = dot(u_of, pixel) * inverse, dot(v_of, pixel) * inverse
                across, down = levels[base, tx.WIDTH] * inverse, levels[base, tx.HEIGHT] * inverse
                footprint = max(
                    ((u_of[0] - u * total[0]) * across) ** 2 + ((v_of[0] - v * total[0]) * down) ** 2,
                    ((u_of[1] - u * total[1]) * across) ** 2 + ((v_of[1] - v * total[1]) * down) ** 2,
                )
                # A float's bits are its logarithm, near enough: this is log2 of the footprint's side, in 256ths.
                detail = (np.float32(footprint).view(np.int32) - 0x3F800000) >> 16
                detail = min(max(detail, 0), (textures[texture, tx.LEVEL_COUNT] - 1) * 256)
                # Two levels are blended only in the middle half of the way between them.
                fine = base + ((detail + 64) >> 8)
                coarse_weight = max(0, 2 * (((detail + 64) & 255) - 128))
                offset, columns, rows = levels[fine, tx.OFFSET], levels[fine, tx.WIDTH], levels[fine, tx.HEIGHT]
                for column in range(span, end):
                    pixel, at3 = (np.float64(column), np.float64(row), 1.0), np.uint64(3 * (origin + column))
                    inverse = 1.0 / dot(total, pixel)
                    u, v = tx.wrap(dot(u_of, pixel) * inverse, wrap_u), tx.wrap(dot(v_of, pixel) * inverse, wrap_v)
                    if filtered:
                        texel = tx.bilinear(texels, offset, columns, rows, u, v, wrap_u == 0, wrap_v == 0)
                    else:
                        texel = tx.spread(tx.nearest(texels, offset, columns, rows, u, v))
                    if coarse_weight:
                        below = offset + columns * rows
                        coarse = tx.bilinear(
                            texels, below, max(1, columns >> 1), max(1, rows >> 1), u, v, wrap_u == 0, wrap_v == 0
                        )
                        texel = tx.mix(texel, coarse, coarse_weight)
                    inverse *= 1 / 255
                    rgb[at3] = _byte(dot(red_of, pixel) * inverse * tint[0] * (texel & 255))
                    rgb[at3 + np.uint64(1)] = _byte(dot(green_of, pixel) * inverse * tint[1] * (texel >> 32))
                    rgb[at3 + np.uint64(2)] = _byte(dot(blue_of, pixel) * inverse * tint[2] * (texel >> 16 & 255))
    return color, layers
