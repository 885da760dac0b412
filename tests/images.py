"""Planted images, and exact answers for tiny ones."""

import itertools

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import gammaln, softmax


def planted_image(rng, shape=(256, 256), k=4, scale=8, noise=0.55):
    """The labels are the largest of k smoothed noise fields, and the image is the labels plus noise."""
    truth = np.argmax([gaussian_filter(rng.standard_normal(shape), scale) for _ in range(k)], axis=0)
    return truth + noise * rng.standard_normal(shape), truth


def brain(millimetres):
    """The MNI 152 template that nilearn ships: T1, the commonest tissue of each voxel, and the mask."""
    from nilearn import datasets

    t1, grey, white, mask = (
        getattr(datasets, f"load_mni152_{name}")(resolution=millimetres).get_fdata()
        for name in ("template", "gm_template", "wm_template", "brain_mask")
    )
    return t1, np.argmax([1 - grey - white, grey, white], axis=0), mask > 0


def enumerate_potts(image, coupling, strengths, known, mask, mean, strength, degrees, scale):
    """Each pixel's probability of class 1 of 2, with normal-inverse-gamma parameters integrated out."""
    every = np.array(list(itertools.product([0, 1], repeat=image.size))).reshape(-1, *image.shape)
    logs = np.where(((known < 0) | (every == known)).all(axis=(1, 2)), 0.0, -np.inf)
    for axis, weight in enumerate(strengths):
        both = np.diff(np.where(mask, 0, np.nan), axis=axis) == 0
        logs += coupling * weight * ((np.diff(every, axis=axis + 1) == 0) & both).sum(axis=(1, 2))
    values = np.nan_to_num(image - mean)
    for label in (0, 1):
        own = (every == label) & mask & ~np.isnan(image)
        n, first, second = ((own * values**power).sum(axis=(1, 2)) for power in range(3))
        scatter = scale + second - first**2 / (n + strength)
        logs += gammaln((degrees + n) / 2) - (degrees + n) / 2 * np.log(scatter) - np.log(n + strength) / 2
    return np.tensordot(softmax(logs), every, 1) * mask
