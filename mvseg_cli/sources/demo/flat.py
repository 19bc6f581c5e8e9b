"""The plan of the flat, and what stands in each room."""

from mvseg_cli.sources.demo import furniture as f
from mvseg_cli.sources.demo.builder import Builder
from mvseg_cli.sources.demo.lighting import Light
from mvseg_cli.sources.demo.shell import Opening, Room, build_room


def build_flat(builder: Builder) -> list[Light]:
    rooms = [furnish(builder) for furnish in (_living_room, _kitchen, _bathroom, _bedroom, _study)]
    return [light for room in rooms for light in build_room(builder, room)]


def _living_room(builder: Builder) -> Room:
    place, jitter = builder.place, builder.generator.uniform
    f.sofa(place("sofa", 0.56, 1.9, 90), 3, "upholstery")
    f.picture(place("picture", 0.06, 1.9, 90, y=1.25), 1.3, 0.8)
    f.sofa(place("chair", 2.3, 0.8, jitter(-25, -10)), 1, "leather")
    f.rug(place("rug", 1.9, 2.1, 90), "rug", 2.3, 1.7)
    f.table(coffee_table := place("table", 1.75, 2.05, 90 + jitter(-4, 4)), 1.05, 0.55, 0.42, "walnut")
    f.fruit_bowl(coffee_table.place("bowl", (0.22, 0.42, 0)))
    coffee_table.place("book", (-0.25, 0.42, 0), jitter(-30, 30)).box("book 0", (0.2, 0.035, 0.27))
    f.lamp(place("lamp", 0.4, 0.45), 1.65)
    f.plant(place("indoor-plant", 0.5, 3.65), 1.15)
    f.cabinet(stand := place("tv-stand", 5.1, 1.5, 270), (1.6, 0.52, 0.42), "walnut", 3, 2, raised=0.12)
    f.screen(stand.place("tv-screen", (0, 0.52, 0)), 1.15)
    f.bookshelf(place("shelf", 4.3, 0.24), 1.0, "oak")
    f.clock(place("clock", 3.3, 4.14, 180, y=1.9))
    f.cabinet(sideboard := place("cabinet", 3.35, 3.93, 180), (0.9, 0.8, 0.38), "oak", 2, raised=0.15)
    f.vase(sideboard.place("vase", (0.22, 0.8, 0)), 0.36)
    f.plant(sideboard.place("indoor-plant", (-0.2, 0.8, 0)), 0.4)
    openings = [
        Opening("curtained window", "north", 2.0, 1.9),
        Opening("doorway", "south", 1.9, 1.5),
        Opening("doorway", "south", 4.4, 0.85),
        Opening("doorway", "east", 3.4, 0.9),
    ]
    return Room((0, 5.4), (0, 4.2), "planks", "wall", openings, {"west": "brick"})


def _kitchen(builder: Builder) -> Room:
    place, jitter = builder.place, builder.generator.uniform
    f.kitchen_run(run := place("base-cabinet", 1.27, 7.03, 180), 2.4)
    f.microwave(run.place("microwave", (0.02, 0.9, -0.1)))
    for x in (-1.05, -0.95):
        f.bottle(run.place("bottle", (x, 0.9, jitter(-0.2, -0.1))))
    f.cabinet(run.place("wall-cabinet", (0, 1.5, -0.14)), (2.4, 0.7, 0.32), "units", 5)
    f.refrigerator(place("refrigerator", 2.9, 7.0, 180))
    f.table(table := place("table", 0.52, 5.35, 90), 0.9, 0.8, 0.75, "oak")
    for side in (-1, 1):
        f.chair(table.place("chair", (side * 0.56, 0, 0), -side * 90 + jitter(-10, 10)), "oak", "ochre")
        table.place("plate", (side * 0.24, 0.75, 0)).lathe(
            "porcelain", [(0.07, 0), (0.125, 0.02), (0.07, 0.008), (0, 0.008)]
        )
    f.basket(place("bin", 3.0, 6.2), "steel", 0.16, 0.5)
    f.picture(place("picture", 3.24, 5.3, 270, y=1.3), 0.55, 0.7)
    openings = [Opening("doorway", "north", 1.9, 1.5), Opening("window", "west", 5.4, 1.2)]
    return Room((0, 3.3), (4.2, 7.4), "floor tile", "wall", openings, {"south": "wall tile"})


def _bathroom(builder: Builder) -> Room:
    place = builder.place
    f.bathtub(place("bathtub", 4.35, 6.9, 90))
    f.toilet(place("toilet", 3.7, 5.95, 90))
    f.cabinet(vanity := place("cabinet", 5.09, 5.55, 270), (0.8, 0.76, 0.48), "walnut", 2, raised=0.15)
    f.basin(vanity.place("sink", (0, 0.76, 0.03)), "porcelain", 0.13)
    vanity.place("panel", (0, 1.15, -0.24)).box("mirror", (0.65, 0.8, 0.02))
    f.towel(place("towel", 3.36, 5.0, 90, y=0.85), "ochre")
    f.rug(place("mat", 4.45, 6.1), "blue rug", 0.8, 0.5)
    f.basket(place("basket", 5.1, 4.75), "wicker", 0.2, 0.5)
    openings = [Opening("doorway", "north", 4.4, 0.85), Opening("window", "south", 4.35, 0.9)]
    return Room((3.3, 5.4), (4.2, 7.4), "floor tile", "wall tile", openings)


def _bedroom(builder: Builder) -> Room:
    place = builder.place
    f.bed(bed := place("bed", 8.05, 1.85, 270))
    for x in (-1.2, 1.2):
        f.cabinet(stand := bed.place("nightstand", (x, 0, -0.86)), (0.45, 0.52, 0.38), "oak", 1, 2, raised=0.14)
        f.lamp(stand.place("lamp", (0, 0.52, 0)), 0.45)
    f.picture(place("picture", 9.14, 1.85, 270, y=1.4), 1.0, 0.6)
    f.cabinet(place("wardrobe", 5.76, 1.3, 90), (1.6, 2.1, 0.58), "oak", 4)
    f.cabinet(chest := place("cabinet", 8.3, 3.9, 180), (1.1, 0.9, 0.44), "white", 2, 3, raised=0.1)
    f.plant(chest.place("indoor-plant", (0.3, 0.9, 0)), 0.45)
    f.vase(chest.place("vase", (-0.3, 0.9, 0)), 0.28)
    openings = [
        Opening("curtained window", "north", 7.4, 1.3),
        Opening("doorway", "west", 3.4, 0.9),
        Opening("doorway", "south", 6.9, 0.9),
    ]
    return Room((5.4, 9.2), (0, 4.2), "carpet", "wall", openings, {"east": "wallpaper"})


def _study(builder: Builder) -> Room:
    place, jitter = builder.place, builder.generator.uniform
    f.table(desk := place("desk", 8.75, 5.8, 270), 1.5, 0.7, 0.75, "oak")
    f.screen(desk.place("monitor", (0, 0.75, -0.15)), 0.58)
    desk.place("computer-keyboard", (0, 0.75, 0.15)).box("plastic", (0.42, 0.02, 0.14), radius=0.006)
    f.lamp(desk.place("lamp", (0.55, 0.75, -0.15)), 0.5)
    f.chair(desk.place("chair", (0, 0, 0.55), 180 + jitter(-25, 25)), "walnut", "leather")
    for z in (5.3, 6.3):
        f.bookshelf(place("shelf", 5.64, z, 90), 0.94, "walnut")
    f.rug(place("rug", 7.2, 5.8), "blue rug", 1.8, 1.4)
    f.plant(place("indoor-plant", 8.7, 6.95), 0.95)
    f.picture(place("picture", 8.3, 4.26, 0, y=1.3), 0.8, 0.6)
    place("box", 8.1, 4.55, jitter(-15, 15)).box("cardboard", (0.5, 0.36, 0.38), radius=0.006)
    f.basket(place("basket", 8.85, 4.7), "wicker", 0.16, 0.34)
    openings = [
        Opening("doorway", "north", 6.9, 0.9),
        Opening("window", "east", 5.8, 1.4),
        Opening("door", "south", 7.0, 0.95),
    ]
    return Room((5.4, 9.2), (4.2, 7.4), "planks", "study wall", openings)
