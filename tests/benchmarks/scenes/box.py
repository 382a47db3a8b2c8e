"""A box that falls onto a plane, in Genesis."""

import genesis as gs

gs.init(backend=gs.cpu, logging_level="warning", seed=0)
scene = gs.Scene(show_viewer=False)
scene.add_entity(gs.morphs.Plane())
box = scene.add_entity(gs.morphs.Box(size=(0.2, 0.2, 0.2), pos=(0, 0, 0.11)))
scene.build()
for _ in range(10):
    scene.step()
print(box.get_pos())
