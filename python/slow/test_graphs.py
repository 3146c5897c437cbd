"""scanpy and UMAP, on the transformer's graph."""

import numpy as np
import scanpy
import umap
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from wgfuse.neighbors import KNeighborsTransformer

POINTS, LABELS = make_blobs(10_000, 30, centers=6, random_state=0)


def test_scanpy_gets_its_own_exact_graph():
    ours, theirs = scanpy.AnnData(POINTS), scanpy.AnnData(POINTS)
    scanpy.pp.neighbors(ours, transformer=KNeighborsTransformer(n_neighbors=15))
    scanpy.pp.neighbors(theirs, n_neighbors=15, transformer="sklearn")
    assert abs(ours.obsp["connectivities"] - theirs.obsp["connectivities"]).max() < 1e-4
    scanpy.tl.leiden(ours, flavor="igraph", n_iterations=2, resolution=0.1)
    assert adjusted_rand_score(LABELS, ours.obs["leiden"]) > 0.99


def test_umap_separates_the_clusters():
    graph = KNeighborsTransformer(n_neighbors=14).fit_transform(POINTS)
    known = graph.indices.reshape(-1, 15), graph.data.reshape(-1, 15).astype(np.float32)
    plane = umap.UMAP(n_neighbors=15, precomputed_knn=known).fit_transform(POINTS)
    assert silhouette_score(plane, LABELS) > 0.6
