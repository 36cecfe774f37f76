"""The only holder of provider keys: policy, quotas, back-off and connections."""
