"""Chronicles: many people share a few names, and a description names one's kin and town."""

from functools import partial
from typing import NamedTuple

from layout import joined
from listing import Listed, Reading
from passages import Passage, Run
from phrases import FRAMES, Phrases


class _Family(NamedTuple):
    members: list[Listed]
    town: Listed


class Families(Phrases):
    def chronicle(self, n_families: int, n_texts: int) -> Reading:
        """A few families are famous: most is written of them, and other rows name them."""
        rng, rows, families = self._rng, list[Listed](), list[_Family]()
        names = [self._invented() for _ in range(2 * n_families)]
        weights = [1 / (rank + 12) for rank in range(len(names))]
        famous, is_typed = list[Listed](), rng.random() < 0.7

        def add(kind: str, name: str, sentences: list[str], is_famous: bool) -> Listed:
            aliases = [self._invented()] * (rng.random() < (0.5 if is_famous else 0.1))
            description = " ".join(sentences).format(name=name)
            rows.append(
                Listed(f"{kind} {len(rows)}", name, aliases, [kind] * is_typed, description)
            )
            return rows[-1]

        for number in range(n_families):
            is_famous = number < n_families // 12
            kin = list(dict.fromkeys(rng.choices(names, weights, k=rng.randint(3, 6))))
            seat = rng.choices(names, weights)[0] if rng.random() < 0.4 else self._invented()

            def told(frames: str, name: str, others: list[str], town: str, count: int) -> list[str]:
                rest = [other for other in others if other != name] or others
                lord = rng.choice(famous).name if famous else rest[0]
                return [
                    frame.format(
                        name="{name}", a=rng.choice(rest), b=rng.choice(rest), town=town, lord=lord
                    )
                    for frame in rng.sample(FRAMES[frames], count)
                ]

            count = 1 + is_famous * rng.randint(0, 2)
            members = [
                add("person", n, told("of_kin", n, kin, seat, count), is_famous) for n in kin
            ]
            families.append(
                _Family(
                    members, add("place", seat, told("of_seats", seat, kin, seat, 1), is_famous)
                )
            )
            famous += members * is_famous

        def mention(pool: list[Listed]) -> list[Run]:
            row = rng.choice(pool)
            return [Run(rng.choice([row.name] * 6 + list(row.aliases)), row.id)]

        def story() -> Passage:
            members, town = rng.choice(families[: len(families) // rng.choice([1, 1, 12])])
            cast = [
                *members,
                *(r for r in rng.sample(famous, 1) if r.name not in {m.name for m in members}),
            ]
            slots = {"who": partial(mention, cast), "where": partial(mention, [town])}
            frames = rng.sample(FRAMES["chronicles"], rng.choice([2, 4, 7]))
            return joined([self._filled(frame, **slots) for frame in frames])

        return Reading("families", rows, [story() for _ in range(n_texts)])
