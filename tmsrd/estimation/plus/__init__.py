"""EDTMSR+: the residual trunk of EDTMSR, given every reading and the past samples."""
