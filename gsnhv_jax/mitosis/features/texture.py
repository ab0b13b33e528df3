"""Texture and colour features of a batch of crops: local binary patterns, a Gabor bank and HSI."""

import numpy as np
from scipy import fft
from skimage.filters import gabor_kernel

LBP_RADII = (1, 2)
GABOR_FREQUENCIES = (0.1, 0.2, 0.4)  # cycles a pixel
GABOR_ANGLES = np.arange(4) * np.pi / 4


def local_binary_patterns(grey: np.ndarray, radius: int) -> np.ndarray:
    """(N, H, W) → (N, H - 2·radius, W - 2·radius) rotation-invariant uniform codes (Ojala et al., 2002).

    Of eight neighbours on a circle, a code counts those at least as bright as the centre, or is 9 where they
    do not form one arc.
    """
    grey = grey.astype(np.float32)
    height, width = grey.shape[1] - radius, grey.shape[2] - radius

    def rise(down: int, right: int) -> np.ndarray:
        shifted = grey[:, radius + down : height + down, radius + right : width + right]
        return shifted - grey[:, radius:height, radius:width]

    bits = []
    for angle in np.arange(8) * np.pi / 4:
        y, x = np.round([radius * np.sin(angle), radius * np.cos(angle)], 9).tolist()
        rows = ((int(np.floor(y)), 1 - y % 1), (int(np.ceil(y)), y % 1))
        columns = ((int(np.floor(x)), 1 - x % 1), (int(np.ceil(x)), x % 1))
        # Differences are interpolated, not values, and near-ties are ties, so rounding cannot flip a bit.
        bits.append(sum(a * b * rise(down, right) for down, a in rows for right, b in columns) > -1e-3)
    pattern = np.array(bits)
    changes = (pattern != np.roll(pattern, 1, axis=0)).sum(axis=0)
    return np.where(changes <= 2, pattern.sum(axis=0), 9)


def lbp_features(grey: np.ndarray) -> np.ndarray:
    """(N, H, W) → (N, 20): the share of each code at each radius."""
    codes = [local_binary_patterns(grey, radius) for radius in LBP_RADII]
    return np.stack([(found == code).mean(axis=(1, 2)) for found in codes for code in range(10)], axis=1)


def gabor_magnitudes(grey: np.ndarray, frequency: float) -> np.ndarray:
    """(N, H, W) → (N, angles, H, W), with the crops mirrored at their edges."""
    kernels = [gabor_kernel(frequency, angle, dtype=np.complex64) for angle in GABOR_ANGLES]
    margin = max(max(kernel.shape) for kernel in kernels) // 2
    padded = np.pad(grey.astype(np.float32), ((0, 0), (margin, margin), (margin, margin)), mode="symmetric")
    shape = [fft.next_fast_len(side) for side in padded.shape[1:]]
    spectrum = fft.fft2(padded, shape)
    magnitudes = []
    for kernel in kernels:
        top, left = margin + kernel.shape[0] // 2, margin + kernel.shape[1] // 2
        response = fft.ifft2(spectrum * fft.fft2(kernel, shape))
        magnitudes.append(np.abs(response[:, top : top + grey.shape[1], left : left + grey.shape[2]]))
    return np.stack(magnitudes, axis=1)


def gabor_features(grey: np.ndarray) -> np.ndarray:
    """(N, H, W) → (N, 24): each filter's mean and spread, sorted over angle since cells have no up."""
    features = []
    for frequency in GABOR_FREQUENCIES:
        magnitudes = gabor_magnitudes(grey, frequency)
        features += [np.sort(magnitudes.mean(axis=(2, 3))), np.sort(magnitudes.std(axis=(2, 3)))]
    return np.concatenate(features, axis=1)


def rgb_to_hsi(rgb: np.ndarray) -> np.ndarray:
    """(..., 3) uint8 → (..., 3): hue in radians from red, and saturation and intensity in [0, 1]."""
    red, green, blue = np.moveaxis(rgb.astype(np.float32) / 255, -1, 0)
    hue = np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue) % (2 * np.pi)
    intensity = (red + green + blue) / 3
    saturation = (intensity - np.minimum(np.minimum(red, green), blue)) / np.maximum(intensity, 1e-6)
    return np.stack([hue, saturation, intensity], axis=-1)


def hsi_features(rgb: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(N, H, W, 3) and (N, H, W) bool → (N, 16): mean and spread of HSI in the object, then around it."""
    hue, saturation, intensity = np.moveaxis(rgb_to_hsi(rgb), -1, 0)
    # Hue wraps at red, in the middle of eosin's range, so it enters as a direction.
    channels = np.stack([np.cos(hue), np.sin(hue), saturation, intensity], axis=1)
    features = []
    for region in (objects[:, None], ~objects[:, None]):
        area = np.maximum(region.sum(axis=(2, 3)), 1)
        mean = (channels * region).sum(axis=(2, 3)) / area
        variance = ((channels - mean[..., None, None]) ** 2 * region).sum(axis=(2, 3)) / area
        features += [mean, np.sqrt(variance)]
    return np.concatenate(features, axis=1)
