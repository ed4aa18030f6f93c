"""Training a small reward model, the student, on the judgments of a costlier judge, the teacher."""
