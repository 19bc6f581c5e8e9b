"""Pieces of furniture. Each is built on an Item that stands on the middle of its footprint and faces +Z."""

import numpy as np

from mvseg_cli.sources.demo import shapes
from mvseg_cli.sources.demo.builder import Item
from mvseg_cli.sources.demo.finishes import painting


def sofa(item: Item, seats: int, finish: str) -> None:
    width = 0.66 * seats
    item.legs("walnut", width + 0.15, 0.68, 0.14)
    item.box(finish, (width + 0.1, 0.18, 0.84), (0, 0.13, 0), 0.04)
    item.box(finish, (width + 0.2, 0.62, 0.16), (0, 0.15, -0.36), 0.06)
    for side in (-1, 1):
        item.box(finish, (0.18, 0.48, 0.88), (side * (width / 2 + 0.09), 0.13, 0), 0.08)
    for x in (np.arange(seats) - (seats - 1) / 2) * 0.66:
        item.box(finish, (0.65, 0.17, 0.66), (x, 0.3, 0.12), 0.06)
        item.box(finish, (0.64, 0.46, 0.18), (x, 0.44, -0.17), 0.08, tilt=-12)
    for x, cover in ((0.24 - width / 2, "ochre"), (width / 2 - 0.24, "plaid"))[: seats - 1]:
        item.place("cushion", (x, 0.65, 0.02), -x * 25).add(cover, shapes.pillow(0.42, 0.42, 0.17), tilt=-22)


def table(item: Item, width: float, depth: float, height: float, finish: str) -> None:
    item.legs(finish, width - 0.14, depth - 0.14, height - 0.03)
    item.box(finish, (width - 0.14, 0.06, depth - 0.14), (0, height - 0.09, 0))
    item.box(finish, (width, 0.035, depth), (0, height - 0.035, 0), 0.014)


def chair(item: Item, finish: str, seat: str) -> None:
    item.legs(finish, 0.35, 0.35, 0.43)
    item.box(seat, (0.44, 0.05, 0.44), (0, 0.42, 0), 0.024)
    for x in np.linspace(-0.17, 0.17, 5):
        item.rod(finish, 0.011, 0.38, (x, 0.45, -0.18), tilt=-9)
    item.box(finish, (0.43, 0.08, 0.028), (0, 0.8, -0.236), 0.012, tilt=-9)


def cabinet(
    item: Item, size: tuple[float, float, float], finish: str, columns: int, rows: int = 1, raised: float = 0.0
) -> None:
    width, height, depth = size
    if raised:
        item.legs("walnut", width - 0.1, depth - 0.1, raised)
    item.box(finish, (width, height - raised, depth), (0, raised, 0))
    door_width, door_height = width / columns, (height - raised) / rows
    for column in range(columns):
        for row in range(rows):
            x, y = (column + 0.5) * door_width - width / 2, raised + row * door_height
            item.box(finish, (door_width - 0.025, door_height - 0.03, 0.024), (x, y + 0.015, depth / 2 + 0.012), 0.01)
            if rows > 1:
                item.box("steel", (0.14, 0.016, 0.03), (x, y + 0.6 * door_height, depth / 2 + 0.035))
            else:
                edge = (door_width / 2 - 0.07) * (-1) ** column
                item.box("steel", (0.016, 0.16, 0.03), (x + edge, y + door_height / 2 - 0.06, depth / 2 + 0.035))


def bookshelf(item: Item, width: float, finish: str) -> None:
    for x in (-width / 2, width / 2):
        item.box(finish, (0.03, 1.86, 0.32), (x, 0, 0))
    item.box(finish, (width, 1.85, 0.015), (0, 0, -0.15))
    for level, y in enumerate(np.linspace(0.05, 1.82, 6)):
        item.box(finish, (width - 0.03, 0.03, 0.3), (0, y, 0))
        if level < 5:
            x, end = 0.03 - width / 2, item.generator.uniform(0, width / 2 - 0.08)
            row = item.place("book", (0, y + 0.03, 0.02))
            while x < end:
                thickness, height = item.generator.uniform((0.025, 0.19), (0.055, 0.29))
                row.box(f"book {item.generator.integers(8)}", (thickness, height, 0.18), (x + thickness / 2, 0, 0))
                x += thickness + 0.003
            if end < width / 2 - 0.25:
                vase(item.place("vase", (width / 2 - 0.13, y + 0.03, 0.02)), 0.22)


def bed(item: Item) -> None:
    item.legs("walnut", 1.5, 1.9, 0.16)
    item.box("walnut", (1.68, 0.16, 2.06), (0, 0.14, 0), 0.02)
    item.box("walnut", (1.72, 0.95, 0.06), (0, 0.14, -1.03), 0.028)
    item.box("linen", (1.58, 0.24, 1.98), (0, 0.28, 0), 0.08)
    item.place("comforter", (0, 0.3, 0.3)).box("upholstery", (1.72, 0.28, 1.48), radius=0.12)
    item.place("blanket", (0, 0.26, 0.62)).box("plaid", (1.76, 0.335, 0.55), radius=0.11)
    for x in (-0.4, 0.4):
        item.place("pillow", (x, 0.64, -0.78)).add("linen", shapes.pillow(0.68, 0.46, 0.2), tilt=-58)


def lamp(item: Item, height: float) -> None:
    radius = 0.1 + 0.065 * height
    item.lathe("iron", [(0.7 * radius, 0), (0.7 * radius, 0.015), (0.012, 0.035), (0.012, height - 0.1)])
    item.lathe("shade", [(radius, height - 1.4 * radius), (0.68 * radius, height)])


def pendant(item: Item) -> None:
    """Hangs from the item's position."""
    item.lathe("iron", [(0.006, -0.3), (0.006, -0.03), (0.06, -0.025), (0.06, 0)])
    item.lathe("shade", [(0.21, -0.5), (0.2, -0.43), (0.15, -0.35), (0.07, -0.305), (0, -0.3)])


def plant(item: Item, size: float) -> None:
    pot = [(0.11, 0), (0.16, 0.26), (0.175, 0.26), (0.175, 0.3), (0.15, 0.3), (0.15, 0.26)]
    item.place("pot", (0, 0, 0)).lathe("terracotta", [(r * size, y * size) for r, y in pot])
    item.lathe("soil", [(0.15 * size, 0.27 * size), (0, 0.28 * size)])
    for turn in range(26):
        length, droop = item.generator.uniform((0.5, 0.3), (1.05, 0.6))
        item.add(
            "leaf",
            [shapes.leaf(length, 0.13, droop + 1.6 * (1.05 - length)) * size],
            (0, 0.26 * size, 0),
            yaw=137.5 * turn,
        )


def vase(item: Item, height: float) -> None:
    profile = [(0, 0), (0.16, 0), (0.28, 0.2), (0.3, 0.4), (0.2, 0.65), (0.1, 0.82), (0.14, 1)]
    item.lathe(
        str(item.generator.choice(["glaze", "porcelain", "terracotta"])), [(r * height, y * height) for r, y in profile]
    )


def bottle(item: Item) -> None:
    item.lathe("bottle", [(0.04, 0), (0.04, 0.18), (0.03, 0.21), (0.014, 0.24), (0.014, 0.31), (0, 0.31)])


def fruit_bowl(item: Item) -> None:
    item.lathe("glaze", [(0.06, 0), (0.13, 0.04), (0.16, 0.09), (0.15, 0.09), (0.11, 0.04), (0, 0.03)])
    for at in ((0.06, 0.045, 0), (-0.04, 0.045, 0.05), (-0.03, 0.045, -0.06), (0, 0.1, 0)):
        item.box("fruit", (0.085, 0.085, 0.085), at, 0.05)


def basket(item: Item, finish: str, radius: float, height: float) -> None:
    item.lathe(
        finish,
        [
            (0.8 * radius, 0),
            (0.95 * radius, height / 2),
            (radius, height),
            (0.9 * radius, height),
            (0.75 * radius, 0.03),
            (0, 0.03),
        ],
    )


def picture(item: Item, width: float, height: float) -> None:
    item.box("walnut", (width, height, 0.03), (0, 0, 0.015))
    item.panel(painting(item.generator), width - 0.08, height - 0.08, (0, 0.04, 0.033))


def clock(item: Item) -> None:
    item.rod("iron", 0.17, 0.03, tilt=90)
    item.rod("white", 0.15, 0.034, tilt=90)
    item.box("iron", (0.012, 0.12, 0.004), (0, 0, 0.038))
    item.box("iron", (0.09, 0.014, 0.004), (0.04, -0.007, 0.038))


def screen(item: Item, width: float) -> None:
    item.box("plastic", (0.3 * width, 0.015, 0.2), radius=0.007)
    item.box("plastic", (0.06, 0.12, 0.025), (0, 0, -0.02))
    item.box("plastic", (width, 0.58 * width, 0.03), (0, 0.09, 0), 0.008)
    item.panel("screen", width - 0.03, 0.58 * width - 0.03, (0, 0.105, 0.017))


def rug(item: Item, finish: str, width: float, depth: float) -> None:
    item.add(finish, [shapes.sheet((-width / 2, 0.012, depth / 2), (width, 0, 0), (0, 0, -depth))])


def faucet(item: Item) -> None:
    item.rod("steel", 0.016, 0.24)
    item.rod("steel", 0.013, 0.17, (0, 0.23, 0), tilt=100)


def basin(item: Item, finish: str, height: float) -> None:
    item.lathe(
        finish,
        [(0.17, 0), (0.24, 0.7 * height), (0.25, height), (0.23, height), (0.16, 0.006), (0, 0.004)],
        stretch=0.75,
    )
    faucet(item.place("faucet", (0, 0, -0.21)))


def kitchen_run(item: Item, width: float) -> None:
    """Base units with a worktop, a sink and a hob."""
    item.box("iron", (width, 0.1, 0.5))
    cabinet(item.place("base-cabinet", (0, 0.1, 0)), (width, 0.76, 0.58), "units", round(width / 0.5))
    item.place("countertop", (0, 0.86, 0.01)).box("marble", (width + 0.02, 0.04, 0.64), radius=0.01)
    basin(item.place("sink", (-0.55, 0.9, 0.02)), "steel", 0.03)
    hob = item.place("cooktop", (0.6, 0.9, 0.02))
    hob.box("steel", (0.58, 0.012, 0.5))
    for x in (-0.14, 0.14):
        for z in (-0.12, 0.12):
            hob.rod("iron", 0.085, 0.022, (x, 0, z))
    basket(hob.place("pan", (0.14, 0.022, 0.12)), "steel", 0.12, 0.13)


def refrigerator(item: Item) -> None:
    item.box("steel", (0.66, 1.82, 0.58), radius=0.02)
    for y, height in ((0.04, 0.62), (0.68, 1.13)):
        item.box("steel", (0.65, height, 0.06), (0, y, 0.32), 0.025)
        item.rod("iron", 0.012, 0.35, (0.26, y + 0.2, 0.38))


def microwave(item: Item) -> None:
    item.box("white", (0.48, 0.28, 0.34), radius=0.014)
    item.panel("screen", 0.32, 0.2, (-0.05, 0.04, 0.173))


def toilet(item: Item) -> None:
    item.lathe(
        "porcelain",
        [(0.14, 0), (0.12, 0.14), (0.18, 0.3), (0.19, 0.4), (0.2, 0.41), (0.19, 0.44), (0, 0.45)],
        (0, 0, 0.08),
        1.3,
    )
    item.box("porcelain", (0.42, 0.44, 0.19), (0, 0.36, -0.23), 0.04)
    item.rod("steel", 0.025, 0.01, (0, 0.8, -0.23))


def bathtub(item: Item) -> None:
    profile = [
        (0.28, 0),
        (0.33, 0.15),
        (0.36, 0.4),
        (0.39, 0.56),
        (0.37, 0.58),
        (0.34, 0.55),
        (0.29, 0.22),
        (0.2, 0.13),
        (0, 0.12),
    ]
    item.lathe("porcelain", profile, stretch=2.1)
    faucet(item.place("faucet", (0, 0.55, -0.77)))


def towel(item: Item, finish: str) -> None:
    item.box(finish, (0.42, 0.66, 0.04), (0, 0, 0.06), 0.02)
    item.place("rack", (-0.3, 0.63, 0.06)).rod("steel", 0.01, 0.6, tilt=90, yaw=90)
