"""An elastic block under gravity, by the material point method, in Genesis."""

import genesis as gs

gs.init(backend=gs.cpu, logging_level="warning", seed=0)
scene = gs.Scene(
    sim_options=gs.options.SimOptions(dt=1e-3, substeps=2),
    mpm_options=gs.options.MPMOptions(lower_bound=(0, 0, 0), upper_bound=(1, 1, 1), grid_density=16),
    show_viewer=False,
)
jelly = scene.add_entity(gs.morphs.Box(size=(0.2, 0.2, 0.2), pos=(0.5, 0.5, 0.5)), gs.materials.MPM.Elastic())
scene.build()
for _ in range(5):
    scene.step()
print(jelly.get_particles_pos().mean(0))
