"""CityFlow's car-following on eight independent tracks, a second at a time. float32 would drift from it."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.simulators.traffic.cityflow import VEHICLE
from tfrl.simulators.traffic.interface import WAITING_SPEED
from tfrl.simulators.traffic.phases import IS_LEFT, MOVEMENTS

ENTRY = 290.0  # metres to the stop line, and from the junction to the end
CROSSING = np.where(IS_LEFT, 16.911, 20.0)[:, None]
SLOTS = 64  # more than a track holds; vehicles that cannot enter wait, and their time counts

_LENGTH, _TOP, _GAP, _HEADWAY = (VEHICLE[name] for name in ("length", "maxSpeed", "minGap", "headwayTime"))
_ACCELERATION, _BRAKING = VEHICLE["maxPosAcc"], VEHICLE["maxNegAcc"]
_TURNING = np.where(IS_LEFT, 8.3333, _TOP)[:, None]


class Tracks(NamedTuple):
    """A track's nth vehicle has the slot n mod SLOTS. Empty slots hold zeros."""

    place: tf.Tensor  # float64 [B, movements, SLOTS], of the front bumper
    speed: tf.Tensor
    departed: tf.Tensor  # int64 [B, movements], as are the rest
    admitted: tf.Tensor
    exited: tf.Tensor
    approach_seconds: tf.Tensor  # summed over vehicles
    trip_seconds: tf.Tensor

    @staticmethod
    def empty(batch: int) -> "Tracks":
        counts = tf.zeros([batch, len(MOVEMENTS)], tf.int64)
        return Tracks(*[tf.zeros([*counts.shape, SLOTS], tf.float64)] * 2, *[counts] * 5)

    @property
    def rank(self) -> tf.Tensor:
        """How many vehicles are ahead."""
        return tf.bitwise.bitwise_and(np.arange(SLOTS) - self.exited[..., None], SLOTS - 1)

    @property
    def occupied(self) -> tf.Tensor:
        return self.rank < (self.admitted - self.exited)[..., None]

    @property
    def crossed(self) -> tf.Tensor:
        return self.exited + _count(self.place > ENTRY)

    @property
    def waiting(self) -> tf.Tensor:
        return _count(self.occupied & (self.place <= ENTRY) & (self.speed < WAITING_SPEED))

    @property
    def leaving(self) -> tf.Tensor:
        """On the road out."""
        return _count(self.place > ENTRY + CROSSING)


def tick(tracks: Tracks, departures: tf.Tensor, green: tf.Tensor) -> Tracks:
    """One second. `departures` and `green` are [B, movements]."""
    departed, place, speed = tracks.departed + departures, tracks.place, tracks.speed
    is_clear = _count(tracks.occupied & (place <= _LENGTH + _GAP)) == 0
    enters = is_clear & (departed > tracks.admitted) & (tracks.admitted - tracks.exited < SLOTS)
    tracks = tracks._replace(departed=departed, admitted=tracks.admitted + tf.cast(enters, tf.int64))

    limit = tf.minimum(tf.minimum(speed + _ACCELERATION, _TOP), _signal_limit(place, speed, green[..., None]))
    following = _following_limit(speed, _ahead(speed), _ahead(place) - _LENGTH - place)
    limit = tf.maximum(tf.where(tracks.rank > 0, tf.minimum(limit, following), limit), speed - _BRAKING)
    place += tf.where(limit < 0, speed * speed / (2 * _BRAKING), (speed + limit) / 2)
    stays = tracks.occupied & (place <= 2 * ENTRY + CROSSING)
    exited = tracks.admitted - _count(stays)
    return tracks._replace(
        place=tf.where(stays, place, 0),
        speed=tf.where(stays, tf.maximum(limit, 0), 0),
        exited=exited,
        approach_seconds=tracks.approach_seconds + departed - tracks.crossed,
        trip_seconds=tracks.trip_seconds + departed - exited,
    )


def _following_limit(speed: tf.Tensor, leader: tf.Tensor, gap: tf.Tensor) -> tf.Tensor:
    # The safe speed for a margin of zero is never lower than this one, for the usual gap.
    room = 0.25 - (2 / _BRAKING) * (speed / 2 + _GAP - leader * leader / (2 * _BRAKING) - gap)
    safe = tf.minimum(_BRAKING * (tf.sqrt(tf.maximum(room, 0)) - 0.5), 2 * leader - _BRAKING + 2 * (gap - _GAP))
    headway = (gap + leader + tf.maximum(speed - leader, 0) / 2 - speed / 2) / (_HEADWAY + 0.5)
    return tf.where(room < 0, np.float64(-100), tf.minimum(safe, headway))


def _signal_limit(place: tf.Tensor, speed: tf.Tensor, green: tf.Tensor) -> tf.Tensor:
    distance = ENTRY - place
    is_near = (distance >= 0) & (distance <= _TOP**2 / (2 * _BRAKING) + 2 * _TOP)
    stops = ~green & (speed * speed / (2 * _BRAKING) <= distance)
    must_brake = speed + _ACCELERATION / 2 + tf.square(speed + _ACCELERATION) / (2 * _BRAKING) >= distance
    seconds = 2 * distance / (speed + 1e-8)
    braked = tf.where(seconds > 0, speed - speed / tf.where(seconds < 1, seconds, tf.floor(seconds)), 0)
    top = np.float64(_TOP)
    return tf.where(is_near, tf.where(stops, tf.where(must_brake, braked, top), _TURNING), top)


def _ahead(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[..., -1:], values[..., :-1]], -1)


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int64), -1)
