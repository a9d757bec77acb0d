"""Detection of resets from the observations alone."""

import numpy as np

from sb3_mobile.data.demonstrations import motion

# A column jumps if its delta exceeds JUMP_FACTOR typical deltas, or leaves the range of the adjacent deltas
# by CURVATURE_FACTOR typical second differences. One lost row doubles a delta, hence MIN_DELTA_RATIO.
JUMP_FACTOR, CURVATURE_FACTOR, MIN_DELTA_RATIO = 4.0, 3.0, 2.5
# With this many velocities, the rows describe a jointed body: it has impacts, but never stops in one step.
MIN_JOINT_COUNT = 4
MIN_STEP_COUNT, CHUNK_VALUE_COUNT = 12, 200_000
# The statistics are reused until new episode boundaries change the step count by this fraction.
REFIT_FRACTION = 0.005


class ResetDetector:
    """Finds resets by comparing steps, each given by the row that it leaves, with a sample of steps.

    Impacts make velocities jump, so magnitude alone is insufficient: a position must jump, or a third of
    the other columns, or a jointed body must stop. One outlier cell is never a reset.
    """

    fitted_step_count = 0

    def find_resets(
        self, rows: np.ndarray, is_start: np.ndarray, candidates: np.ndarray | None
    ) -> np.ndarray:
        """Return the indices, among `candidates`, of rows that are discontinuous with the previous row."""
        self.rows, self.is_step = rows, np.append(~is_start[1:], False)
        is_tested = self.is_step & ~is_start  # Simulated bodies often settle in an episode's first step.
        step_count = int(np.count_nonzero(is_tested))
        if step_count < MIN_STEP_COUNT or (candidates is not None and not len(candidates)):
            return np.zeros(0, int)
        if abs(step_count - self.fitted_step_count) > REFIT_FRACTION * step_count:
            if len(sample_steps := motion.sample_indices(is_tested, rows.shape[1])) < MIN_STEP_COUNT:
                return np.zeros(0, int)
            self._fit_statistics(sample_steps)
            self.fitted_step_count = step_count
        steps = self._find_candidate_steps() if candidates is None else candidates - 1
        steps = steps[is_tested.take(steps, mode="clip")]
        chunks = np.array_split(steps, len(steps) * rows.shape[1] // CHUNK_VALUE_COUNT + 1)
        return np.concatenate([chunk[self._is_reset(chunk)] for chunk in chunks]) + 1

    def _fit_statistics(self, steps: np.ndarray) -> None:
        self.sample = self.rows[steps]
        is_outlier = motion.find_outliers(self.sample, self.sample)
        inliers = np.where(is_outlier, np.median(self.sample, axis=0), self.sample)
        periods, std = motion.find_angle_periods(inliers), inliers.std(0) + 1e-12
        self.is_angle, self.periods = periods > 0, periods[periods > 0]
        deltas = self._compute_deltas(steps)
        differences = np.abs([deltas, deltas - self._compute_deltas(steps - 1)])
        scales = np.sort(differences, axis=1)[:, len(steps) * 9 // 10]
        # Columns that are mostly constant (flags, goals, contact forces) jump in ordinary steps too.
        self.moving_count = np.count_nonzero(scales[0])
        scales = np.where(scales[0] > 0, np.maximum(scales, 0.01 * std), np.inf)
        self.delta_limit, self.curvature_limit = JUMP_FACTOR * scales[0], CURVATURE_FACTOR * scales[1]
        pairs = motion.compute_velocity_gains(self.rows, self.is_step, self.delta_limit) != 0
        self.is_velocity, self.is_position = pairs.any(0), pairs.any(1) & ~pairs.any(0)
        self.is_body = self.is_velocity.sum() >= MIN_JOINT_COUNT
        # A few of many velocities may stop together by chance.
        can_stop = self.is_body and 3 * self.is_velocity.sum() >= self.moving_count
        speed_weights = can_stop * self.is_velocity / std**2 / max(self.is_velocity.sum(), 1)
        self.speed_weights = speed_weights.astype(self.rows.dtype)

    def _find_candidate_steps(self) -> np.ndarray:
        """Return a superset of the resets, in one cache-friendly pass."""
        width = self.rows.shape[1]
        chunk_size = CHUNK_VALUE_COUNT // width + 1
        limit = self.delta_limit if self.is_body else np.minimum(self.delta_limit, self.curvature_limit)
        limits = np.tile(np.where(self.is_velocity, np.inf, limit).astype(self.rows.dtype), (chunk_size, 1))
        # A position suffices, or else a fraction of the other columns.
        min_jump_count = min((self.moving_count - 1) / 3, 0.6 * self.moving_count - self.is_velocity.sum())
        weights = np.where(self.is_position, 1, 1 / max(min_jump_count, 1))
        is_candidate = np.zeros(len(self.rows), bool)
        for start in range(0, len(self.rows), chunk_size):
            chunk = self.rows[start : start + chunk_size + 1]
            deltas = chunk[1:] - chunk[:-1]
            cells = np.flatnonzero(np.abs(deltas, out=deltas) > limits[: len(deltas)])
            steps, columns = np.divmod(cells, width)
            is_candidate[start + np.flatnonzero(np.bincount(steps, weights[columns]) > 0.999)] = True
            if self.speed_weights.any():
                energies = np.square(chunk) @ self.speed_weights
                is_candidate[start : start + len(deltas)] |= _is_stop(energies[:-1], energies[1:])
        return np.flatnonzero(is_candidate)

    def _is_reset(self, steps: np.ndarray) -> np.ndarray:
        deltas = self._compute_deltas(steps + np.arange(-3, 4)[:, None])
        (before, delta, after), size = deltas[2:5], np.abs(deltas[3])
        local_size = np.fmax.reduce(np.abs(deltas[[0, 1, 2, 4, 5, 6]]))
        is_jump = is_large_jump = size > np.fmax(JUMP_FACTOR * local_size, self.delta_limit)
        if not self.is_body:
            excess = np.fmax(delta - np.fmax(before, after), np.fmin(before, after) - delta)
            curvature = np.fmax.reduce(np.abs(np.diff(deltas, axis=0)[[0, 1, 4, 5]]))
            is_isolated = size > MIN_DELTA_RATIO * np.fmax(np.abs(before), np.abs(after))
            curvature_limit = np.fmax(CURVATURE_FACTOR * curvature, self.curvature_limit)
            is_jump = is_jump | (is_isolated & (excess > curvature_limit))
        position_jumps, jump_counts = is_large_jump & self.is_position, is_jump.sum(1)
        is_reset = (position_jumps.sum(1) > self.is_body) | (jump_counts > 0.6 * self.moving_count)
        if not self.is_body:
            is_reset |= 3 * (is_jump & ~self.is_velocity).sum(1) >= max(self.moving_count - 1, 1)
        # In an episode's last step, no later row distinguishes a jump in one column from an outlier.
        is_plausible = (position_jumps & ~motion.find_outliers(self.rows[steps + 1], self.sample)).any(1)
        is_plausible |= (is_large_jump.sum(1) > 1) | (jump_counts > max(self.moving_count / 2, 1))
        energies = np.square(self.rows[[steps - 1, steps, steps + 1]]) @ self.speed_weights
        is_stop = _is_stop(energies[:2].min(0), energies[2])
        return (is_reset & (self.is_step[steps + 1] | is_plausible)) | is_stop

    def _compute_deltas(self, steps: np.ndarray) -> np.ndarray:
        deltas = self.rows.take(steps + 1, 0, mode="clip") - self.rows.take(steps, 0, mode="clip")
        deltas[..., self.is_angle] = motion.wrap_angles(deltas[..., self.is_angle], self.periods, -np.inf)
        deltas[~self.is_step[steps.clip(-1, len(self.rows) - 1)]] = np.nan
        return deltas


def _is_stop(energy: np.ndarray, next_energy: np.ndarray) -> np.ndarray:
    """Compare mean squared velocities, in standard deviations: a speed above 0.4 falls to under a sixth."""
    return energy > np.maximum(6**2 * next_energy, 0.4**2)
