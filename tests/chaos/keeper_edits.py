"""The random edits to keepers, to the boards that they patch and to the litter that they delete."""

KEEPER = "chaos.example.com/v1/Keeper"


class KeeperEdits:
    def __init__(self, kube, rng, count):
        self._kube, self._rng = kube, rng
        self._names = [f"k{index}" for index in range(count)]
        self._boards = [f"board-{index}" for index in range(max(2, count // 2))]

    def populate(self):
        for name in self._boards:
            self._kube.create("ConfigMap", name, data={"board": "yes", "state": "blank"})
        for name in self._names:
            self._kube.create(KEEPER, name, spec=self._spec())

    def edit(self):
        name = self._rng.choice(self._names[:3] if self._rng.random() < 0.5 else self._names)
        actions = [self._respecify, self._remake, self._litter, self._deface]
        self._rng.choices(actions, [6, 1, 4, 1])[0](name, self._spec())

    def _spec(self):
        rng = self._rng
        boards = rng.sample(self._boards, rng.randrange(3))
        return {"boards": boards, "sweep": rng.random() < 0.5, "epoch": rng.randrange(6)}

    def _respecify(self, name, spec):
        if self._kube.get(KEEPER, name) is None:
            self._kube.create(KEEPER, name, spec=spec)
        else:
            self._kube.edit(KEEPER, name, **spec)

    def _remake(self, name, spec):
        self._kube.delete(KEEPER, name)
        self._kube.create(KEEPER, name, spec=spec)

    def _litter(self, name, spec):
        """The same few are doomed and reprieved, which races the delete."""
        metadata = {"name": f"litter-{name}-{spec['epoch'] % 3}", "labels": {"litter": name}}
        data = {"doomed": "yes" if spec["sweep"] else "no"}
        self._kube.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        )

    def _deface(self, _, spec):
        for board in spec["boards"]:
            self._kube.patch("ConfigMap", board, {"data": {"state": "defaced"}})
