"""Annotations of images that a COCO file does not list: a subset, or wrong ids."""

import pytest

from mmfractal.io.annotations import coco


def read(listed, annotated):
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 9, "width": 9} for n in listed]
    entries = [{"image_id": n, "category_id": 1, "bbox": [1, 1, 4, 4]} for n in annotated]
    content = {"images": images, "annotations": entries, "categories": [{"id": 1, "name": "a"}]}
    return coco.from_content(content, ["."], "a.json")


@pytest.mark.parametrize("annotated", [range(1, 11), range(-1, 9), range(7, 17), "abc"])
def test_ids_that_do_not_fit_the_images_are_a_fault(annotated):
    [fault] = read(range(10), annotated).faults
    assert "image_id" in fault


@pytest.mark.parametrize("annotated", [range(11), range(1, 30), [*range(1, 10), 99]])
def test_a_subset_of_the_images_is_read(annotated):
    found = read(range(10), annotated)
    assert not found.faults and len(found.warnings()) == 1
