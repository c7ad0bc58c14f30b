"""Every public function and command, cold and warm, from small inputs to large."""
