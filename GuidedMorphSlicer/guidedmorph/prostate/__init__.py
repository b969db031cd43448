"""Reading and checking what a fusion of prostate MRI with ultrasound is given. Nothing here imports torch."""
