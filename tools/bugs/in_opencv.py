import numpy as np
from bug import Bug

NEW = "opencv-python-headless==5.1.0.95 numpy==2.4.6"
OLD = "opencv-python-headless==4.6.0.66 numpy==1.24.2"
WIDTH, LARGE = 2**16, 2**31 + 2**21


def count_nonzero(image):
    import cv2

    return cv2.countNonZero(image)


def counts_all(count):
    return count_nonzero(np.full((count // WIDTH, WIDTH), 3, "uint8")) == count


def check_count(lt):
    image = lt.virtual((lt.N, WIDTH), "uint8")
    return lt.check(count_nonzero, image, expect=lambda x: (x != 0).sum(), boundaries=[2**31])


def distances(image):
    import cv2

    return cv2.distanceTransform(image, cv2.DIST_L1, 3, dstType=cv2.CV_8U)


def measures_a_lone_pixel(count):
    (image := np.zeros((count // WIDTH, WIDTH), "uint8"))[-1, -2] = 1
    return np.array_equal(distances(image)[-4:], image[-4:])


def check_distances(lt):
    """No pixel is far from the background, so a few rows around each decide it."""
    image = lt.virtual((lt.N, WIDTH), "uint8", lt.mask(0.3))
    return lt.check(distances, image, halo=8, boundaries=[2**31])


def fill(image):
    import cv2

    return cv2.floodFill(image, None, (5, len(image) - 2), 7)[0]


def fills_a_patch(count):
    (image := np.zeros((count // WIDTH, WIDTH), "uint8"))[-3:, 4:8] = 1
    return fill(image) == 12 and (image[-3:, 4:8] == 7).all()


def check_fill(lt):
    patch = np.s_[-3:, 4:8]
    image = lt.virtual((lt.N, WIDTH), "uint8", lt.integers(10, 200)).updated(patch, 1)
    options = {"mutates": [0], "boundaries": [2**31]}
    return lt.check(fill, image, expect=lambda x: (12, x.updated(patch, 7)), **options)


def small_count():
    return count_nonzero, np.full((8, WIDTH), 3, "uint8")


def small_distances():
    (image := np.zeros((8, WIDTH), "uint8"))[-1, -2] = 1
    return distances, image


def small_fill():
    (image := np.zeros((8, WIDTH), "uint8"))[-3:, 4:8] = 1
    return fill, image


BUGS = {
    "opencv-count": Bug(
        *(NEW, counts_all, LARGE, check_count, "wrong", "truncated to 32 bits"),
        example=small_count,
    ),
    "opencv-distance": Bug(
        *(NEW, measures_a_lone_pixel, LARGE, check_distances, "crashed", "below"),
        example=small_distances,
    ),
    "opencv-fill": Bug(
        *(OLD, fills_a_patch, LARGE, check_fill, "crashed", "2^31 elements below a buffer", NEW),
        example=small_fill,
    ),
}
