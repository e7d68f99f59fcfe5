package v1alpha1

// Step is one function of a pipeline.
type Step struct {
	// Function is a function's name, which may be another pipeline's, or an image with a tag.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Function string `json:"function"`
	// Each takes a JSON array of up to 100,000 elements, and runs one job for each. The step's output is an array of theirs, in order.
	Each bool `json:"each,omitempty"`
}

// IsPipeline reports whether the function runs other functions, and nothing of its own.
func (s *FunctionSpec) IsPipeline() bool { return len(s.Steps) > 0 }
