"""Records an episode as a GIF or an MP4."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.specs.spaces import Arrays, copied
from tfrl.support.errors import InputError, import_extra
from tfrl.support.files import atomic_file
from tfrl.support.text import say

_MOST_FRAMES = 1000
_LEAST_SIDE = 128  # a smaller picture is enlarged, in whole pixels


class _Filmed(HostEnv):
    def __init__(self, env: HostEnv) -> None:
        self._env, self.spec, self.frames = env, env.spec, list[np.ndarray]()

    def reset(self, seed: int | None) -> Arrays:
        inputs = copied(self._env.reset(seed))
        self._take_frame()
        return inputs

    def step(self, action: Arrays) -> Outcome:
        return self._after(self._env.step(action))

    def baseline_step(self, name: str) -> Outcome:
        return self._after(self._env.baseline_step(name))

    def close(self) -> None:
        self._env.close()

    def _after(self, outcome: Outcome) -> Outcome:
        self._take_frame()
        return outcome._replace(last=outcome.last or len(self.frames) == _MOST_FRAMES)

    def _take_frame(self) -> None:
        frame = np.array(self._env.render())
        is_picture = frame.dtype == np.uint8 and frame.ndim in (2, 3) and frame.shape[2:] in ((), (1,), (3,), (4,))
        if not (is_picture and frame.size) or (self.frames and frame.shape != self.frames[0].shape):
            raise InputError(
                f"render() gave {frame.dtype}{list(frame.shape)}. For a video it must give uint8 [height, width, 3], "
                "always of one size."
            )
        self.frames.append(frame)


def record(path: Path, make_env: Callable[[], HostEnv], play: Callable[[Callable[[], HostEnv]], object]) -> None:
    """`play` runs one episode on the environment that it is given a maker of."""
    import imageio.v3 as imageio

    kind = path.suffix.lower()
    if kind not in (".gif", ".mp4") or path.is_dir():
        raise InputError(f"Cannot record into {path}. Name a file that ends in .gif or .mp4.")
    if kind == ".mp4":
        import_extra("imageio_ffmpeg", "An MP4", "video")
    env = make_env()
    filmed = _Filmed(env)
    play(lambda: filmed)
    frames, rate = [_shown(frame) for frame in filmed.frames], env.frames_per_second
    # Viewers slow a GIF down if a frame lasts under 20 ms.
    options: dict[str, Any] = {"duration": max(20, 1000 / rate), "loop": 0}
    options = options if kind == ".gif" else {"fps": rate, "macro_block_size": 2}
    content = imageio.imwrite("<bytes>", frames, extension=kind, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write(content)
    say(f"Recorded {'the start of ' * (len(frames) == _MOST_FRAMES)}the first episode, {len(frames)} frames, in {path}")


def _shown(frame: np.ndarray) -> np.ndarray:
    colours = np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
    scale = -(-_LEAST_SIDE // min(frame.shape[:2]))
    return colours.repeat(scale, 0).repeat(scale, 1)
