"""Draws a `core.Picture`."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Polygon
from matplotlib.path import Path
from matplotlib.text import Text
from PIL import Image, ImageDraw

from core import Array, Picture
from memorylab.show.canvas import BLUE, GREY, INK, ORANGE

FLOOR = "#ECE9E1"
TILES = {" ": "#FFFFFF", "#": "#4D4D4D", "X": "#F0B597", "~": "#A9D9F4"}  # the rest are floor
STAR = np.array(Path.unit_regular_star(5, 0.45).vertices) * (0.42, -0.42)
DISC = np.array(Path.unit_regular_polygon(24).vertices) * 0.28
ARROWHEAD = np.array([(0, -0.36), (0.3, 0.3), (0, 0.14), (-0.3, 0.3)])
STARS = {"G": (ORANGE, ORANGE), "g": (FLOOR, ORANGE), "v": (GREY, GREY)}  # fill and edge
STYLE = {  # the same look, for the web page
    **{"floor": FLOOR, "tiles": TILES, "stars": STARS, "robot": BLUE},
    **{"star": STAR.round(3), "disc": DISC.round(3), "arrowhead": ARROWHEAD},
}
IMAGE_SIDE = 320  # pixels, roughly, of an rgb_array


@cache
def rgb(tile: str) -> tuple[int, ...]:
    return tuple(round(255 * share) for share in to_rgb(TILES.get(tile, FLOOR)))


def colours(picture: Picture) -> Array:
    return np.array([[rgb(tile) for tile in row] for row in picture.tiles], np.uint8)


def shapes(picture: Picture) -> list[tuple[Array, str, str]]:
    """The outline, fill and edge colour of each goal and of the robot."""
    found = [
        (STAR + np.array([x, y]), *STARS[tile])
        for y, row in enumerate(picture.tiles)
        for x, tile in enumerate(row)
        if tile in STARS
    ]
    if picture.robot is not None:
        turn = np.linalg.matrix_power(np.array([(0, 1), (-1, 0)]), picture.heading or 0)
        body = DISC if picture.heading is None else ARROWHEAD @ turn
        found.append((body + picture.robot, BLUE, "#FFFFFF"))
    return found


def label_place(picture: Picture, x: int, y: int) -> tuple[float, float]:
    """Labels go under the tiles that a robot may stand on."""
    return x, y + 0.75 * (picture.robot is not None and picture.tiles[y][x] != " ")


class Board:
    """Axes that show one picture after another. An array is shown as an image."""

    def __init__(self, axes: Axes, title: str = "") -> None:
        self.axes = axes
        axes.set_axis_off()
        axes.set_title(title)
        self.image = axes.imshow(np.full((1, 1, 3), 255, np.uint8), interpolation="nearest")
        self.grid = LineCollection([], colors="white", linewidths=1.5)
        axes.add_collection(self.grid, autolim=False)
        self.pieces: list[Polygon | Text] = []

    def artists(self) -> list[Artist]:
        return [self.image, self.grid, *self.pieces]

    def show(self, picture: Picture | Array) -> None:
        pixels = colours(picture) if isinstance(picture, Picture) else picture
        height, width = pixels.shape[:2]
        left, right, bottom, top = -0.5, width - 0.5, height - 0.5, -0.5
        self.image.set(data=pixels, extent=(left, right, bottom, top))
        self.axes.set(xlim=(left, right), ylim=(bottom, top))
        while self.pieces:
            self.pieces.pop().remove()
        if not isinstance(picture, Picture):
            self.image.set_interpolation("antialiased")
            return
        lines = [[(x - 0.5, top), (x - 0.5, bottom)] for x in range(width + 1)]
        lines += [[(left, y - 0.5), (right, y - 0.5)] for y in range(height + 1)]
        self.grid.set_segments(lines if max(width, height) <= 40 else [])
        for outline, fill, edge in shapes(picture):
            self.pieces.append(Polygon(outline, facecolor=fill, edgecolor=edge, zorder=3))
            self.axes.add_artist(self.pieces[-1])
        for x, y, text in picture.labels:
            place, size = label_place(picture, x, y), 10 if width < 9 else 7
            self.pieces.append(self.axes.text(*place, text, ha="center", va="center", size=size))
        if picture.caption:  # under the tiles and their labels, or alone in the middle
            blank, labelled = not "".join(picture.tiles).strip(), picture.robot and picture.labels
            y = 0 if blank else bottom + 0.6 * bool(labelled)
            style: Any = {"textcoords": "offset points", "ha": "center", "va": "top", "size": 10}
            place = (left + right) / 2, y
            note = self.axes.annotate(
                picture.caption, place, (0, -3), annotation_clip=False, **style
            )
            self.pieces.append(note)


def to_pixels(picture: Picture) -> Array:
    """An RGB image. Pillow draws it, since a caller may want one at every step."""
    tiles = colours(picture)
    side = max(IMAGE_SIDE // max(tiles.shape[:2]), 4)
    pixels = np.pad(
        tiles.repeat(side, 0).repeat(side, 1),
        ((0, side // 2 + 16), (0, 0), (0, 0)),
        constant_values=255,
    )
    pixels[::side] = pixels[:, ::side] = 255
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    for outline, fill, edge in shapes(picture):
        pen.polygon(((outline + 0.5) * side).ravel().tolist(), fill, edge)
    if picture.caption:
        pen.text((image.width / 2, image.height - 8), picture.caption, INK, anchor="mm")
    for x, y, text in picture.labels:
        at_x, at_y = label_place(picture, x, y)
        pen.text(((at_x + 0.5) * side, (at_y + 0.5) * side), text, INK, anchor="mm", align="center")
    return np.array(image)
