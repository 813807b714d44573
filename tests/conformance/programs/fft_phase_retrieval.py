"""Far-field amplitude mismatch of a pupil phase screen, measured at three known defocus settings."""

import numpy as np

SEED = 109

N = 12
xx, yy = np.meshgrid(np.linspace(-1, 1, N), np.linspace(-1, 1, N))
RHO2 = xx**2 + yy**2
APERTURE = np.exp(-(RHO2**2))


def far_field(phase, defocus):
    pupil = APERTURE * np.exp(1j * (phase + defocus * RHO2))
    return np.fft.fftshift(np.fft.fft2(pupil, s=(2 * N, 2 * N), norm="ortho"))


def make_args():
    rng = np.random.default_rng(SEED)
    truth = 1.2 * xx * yy + 0.8 * xx * RHO2
    defocus = [-1.5, 0.0, 1.5]
    frames = np.array([abs(far_field(truth, d)) ** 2 for d in defocus])
    frames *= rng.uniform(0.95, 1.05, frames.shape)
    return 0.4 * rng.standard_normal((N, N)), frames, defocus


def loss(phase, frames, defocus):
    fields = np.stack([far_field(phase, d) for d in defocus])
    misfit = np.sum((np.abs(fields) - np.sqrt(frames)) ** 2)
    gy, gx = np.gradient(phase)
    return misfit + 0.05 * np.sum(gx**2 + gy**2)
