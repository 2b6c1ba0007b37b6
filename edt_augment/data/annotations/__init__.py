"""Data sets for detection and segmentation: COCO files, YOLO folders and mask folders."""
