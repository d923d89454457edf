"""Positions that are the same but for colours, or for left and right."""

_OTHER_RANK = str.maketrans("36", "63")
_OTHER_FILE = str.maketrans("abcdefgh", "hgfedcba")


def twins(position: str) -> list[str]:
    """It and its images, all as `position_of` writes them. Castling has no mirror image."""
    pieces, turn, castling, en_passant, counters = position.split(" ", 4)
    rights = "".join(sorted(castling.swapcase()))
    ranks, other = pieces.split("/"), "b" if turn == "w" else "w"
    images = [
        (ranks, turn, castling, en_passant),
        (
            [rank.swapcase() for rank in ranks[::-1]],
            other,
            rights,
            en_passant.translate(_OTHER_RANK),
        ),
    ]
    if castling == "-":
        images += [
            ([rank[::-1] for rank in ranks], turn, "-", square.translate(_OTHER_FILE))
            for ranks, turn, _, square in images
        ]
    return [" ".join(["/".join(ranks), *rest, counters]) for ranks, *rest in images]
