"""Reading and writing files. Nothing here imports torch, and SimpleITK is imported only when a file needs it.

A reader takes `what`, such as "fixed image", to name the file in a message: its path could identify a patient.
"""
