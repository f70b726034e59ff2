"""Files to arrays and back. Nothing here knows a task, or imports OpenMMLab."""
