"""Learn filters from patches of the images, without labels, and describe each image by them."""

import argparse
import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--filters", type=int, required=True)
filters, folder = parser.parse_args().filters, Path(os.environ["TRIAL_DIR"])

images = np.load(folder / "digits.npz")["images"]
padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
patches = sliding_window_view(padded, (5, 5), axis=(1, 2)).reshape(-1, 25)
distances = KMeans(filters, n_init=3, random_state=0).fit_transform(patches)
# A filter answers to the patches that are nearer to it than to most others.
answers = np.maximum(distances.mean(axis=1, keepdims=True) - distances, 0)
by_quarter = answers.reshape(len(images), 2, 3, 2, 3, filters).max(axis=(2, 4))
np.save(folder / "features.npy", by_quarter.reshape(len(images), -1))
